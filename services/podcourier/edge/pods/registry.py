"""The site's pods: what each source last said, merged into one record for each pod. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

from podcourier.edge.pods.merge import View, Views, merged_record
from podcourier.edge.pods.runtime.status import lags
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.normalize import fingerprint
from podcourier_schemas.records import BadRecord
from podcourier_schemas.times import EPOCH


class Change(Enum):
    NEW = auto()
    UPDATED = auto()
    UNCHANGED = auto()
    GONE = auto()


@dataclass
class _Holding:
    pods: dict[str, SeenPod] = field(default_factory=dict)
    answered: frozenset[str] = frozenset()
    was_whole: bool = False
    failing: bool = True


@dataclass(frozen=True, slots=True)
class _Built:
    inputs: tuple[list[View], bool, set[int]]
    told: Json | None
    record: Json | None
    fault: str | None


def _stems(name: str) -> Iterator[str]:
    """For "a-b-c": that, "a-b" and "a"."""
    while name:
        yield name
        name = name.rpartition("-")[0]


def _describes(manifest: View, views: list[View]) -> bool:
    """For a manifest whose name is a stem of the pod's. The kubelet calls the pod of `web` "web-NODE"."""
    pods = [view.pod for view in views]
    if any(view.source == manifest.source for view in views):
        return False
    if manifest.pod.name == pods[0].name:
        return True
    if not any(pod.is_static for pod in pods):
        return False
    for pod in pods:
        node = (pod.pod.get("spec") or {}).get("nodeName")
        if node and pod.name.endswith(f"-{node}"):
            return pod.name == f"{manifest.pod.name}-{node}"
    # With no node's name it is a guess, and what has a status is a pod in its own right.
    names = {name for pod in pods for name in pod.images}
    return not manifest.pod.status and (not names or not names.isdisjoint(manifest.pod.images))


def _owners_by_name(groups: Mapping[str, list[View]], unplaced: list[View]) -> dict[str, str]:
    """For each made-up UID, the real one of the pod that it describes.

    A pod takes the longest manifest name that fits. Of two pods, the shorter name wins, and then the newer.
    """
    manifests = {(view.pod.namespace, view.pod.name): view for view in unplaced}
    owners = {}
    for views in sorted(groups.values(), key=lambda views: (-len(views[0].pod.name), _created_at(views))):
        pod = views[0].pod
        for stem in _stems(pod.name):
            if (manifest := manifests.get((pod.namespace, stem))) and _describes(manifest, views):
                owners[manifest.pod.uid] = pod.uid
                break
    return owners


def _created_at(views: list[View]) -> datetime:
    return max((view.pod.runtime and view.pod.runtime.created_at) or EPOCH for view in views)


class Registry:
    def __init__(self, sources: int, known: Mapping[str, Json], reports_manifests: bool = True) -> None:
        """`known` are the records from before this start. `reports_manifests`: those that nothing runs, too."""
        self._holdings = [_Holding() for _ in range(sources)]
        self._reports_manifests = reports_manifests
        self._built: dict[str, _Built] = {}
        self._unaccounted = known
        self.records: Mapping[str, Json] = known
        self.faults: list[str] = []

    @property
    def whole(self) -> bool:
        return all(holding.was_whole for holding in self._holdings)

    def update(self, source: int, pods: Mapping[str, SeenPod]) -> dict[str, Change]:
        """A partial answer, or with no pods a failure: nothing is gone."""
        holding = self._holdings[source]
        holding.failing, holding.answered = True, frozenset(pods)
        changes = {}
        for uid, pod in pods.items():
            held = holding.pods.get(uid)
            if held is pod or held == pod:
                changes[uid] = Change.UNCHANGED
            elif held or len(holding.pods) < PODS_PER_NODE:
                holding.pods[uid] = pod
                changes[uid] = Change.UPDATED if held else Change.NEW
        return changes

    def replace(self, source: int, pods: Mapping[str, SeenPod]) -> dict[str, Change]:
        """A whole answer: what it lacks is gone."""
        holding = self._holdings[source]
        changes = dict.fromkeys(holding.pods.keys() - pods.keys(), Change.GONE)
        for uid in changes:
            del holding.pods[uid]
        changes |= self.update(source, pods)
        holding.was_whole, holding.failing = True, False
        return changes

    def _by_uid(self) -> dict[str, list[View]]:
        """Each pod's views. One with no UID joins the pod of its full name, if another source has it."""
        groups: dict[str, list[View]] = defaultdict(list)
        unplaced: list[View] = []
        for source, holding in enumerate(self._holdings):
            for pod in holding.pods.values():
                views = groups[pod.uid] if pod.has_own_uid else unplaced
                views.append(View(pod, source, pod.uid in holding.answered))
        owners = _owners_by_name(groups, unplaced) if unplaced and len(self._holdings) > 1 else {}
        awaited = self._awaited_names(groups) if unplaced else set()
        for view in unplaced:
            pod = view.pod
            may_have_an_owner = (pod.namespace, pod.name) in awaited and pod.uid not in self.records
            if uid := owners.get(pod.uid):
                groups[uid].append(view)
            elif pod.status or pod.fault or (self._reports_manifests and not may_have_an_owner):
                groups[pod.uid].append(view)
        return groups

    def _awaited_names(self, groups: Mapping[str, list[View]]) -> set[tuple[str, str]]:
        """What the manifests may be called of the known pods that no source has shown yet."""
        return {
            (record.get("Namespace", ""), stem)
            for uid, record in self._unaccounted.items()
            if uid not in groups and not self.whole
            for stem in _stems(record.get("Name", ""))
        }

    def merge(self, now: datetime) -> None:
        """Bring `records` and `faults` up to date. A record that means the same stays the same object."""
        all_work = not any(holding.failing for holding in self._holdings)
        unread = {source for source, holding in enumerate(self._holdings) if not holding.was_whole}
        built = {}
        for uid, views in self._by_uid().items():
            last, inputs = self._built.get(uid), (views, all_work, unread)
            if last is None or last.inputs != inputs:
                chosen = Views.of(*inputs)
                told = chosen.told.status if chosen.told else None
                keeps_status = chosen.runtime_is_away and self._is_old_news(uid, told)
                last = _Built(inputs, told, *self._build(uid, chosen, now, keeps_status))
            built[uid] = last
        self._built = built
        self.faults = sorted(each.fault for each in built.values() if each.fault)

        self._unaccounted = (
            {} if self.whole else {u: r for u, r in self._unaccounted.items() if u not in built}
        )
        records = dict(self._unaccounted)
        records |= {uid: each.record for uid, each in built.items() if each.record}
        if len(records) > PODS_PER_NODE:
            self.faults.insert(0, f"the sources have more than the limit of {PODS_PER_NODE:,} pods on a node")
            seniors_first = sorted(records, key=lambda uid: uid not in self.records)
            records = {uid: records[uid] for uid in seniors_first[:PODS_PER_NODE]}
        self.records = records

    def _is_old_news(self, uid: str, told: Json | None) -> bool:
        """Whether the pod's record already takes this status into account, and may have corrected it."""
        if told is None:
            return False
        if (last := self._built.get(uid)) and last.told:
            return told == last.told
        return lags(told, self.records.get(uid, {}).get("Status") or {})

    def _build(
        self, uid: str, views: Views, now: datetime, keeps_status: bool
    ) -> tuple[Json | None, str | None]:
        """Its record and its fault. A pod with a fault keeps the record that it had."""
        previous = self.records.get(uid)
        try:
            record = merged_record(uid, views, previous, now, keeps_status)
        except BadRecord as error:
            return previous, f"pod {views.lead.namespace}/{views.lead.name or uid} is set aside: {error}"
        if record and previous and (record == previous or fingerprint(record) == fingerprint(previous)):
            return previous, None
        return record, None
