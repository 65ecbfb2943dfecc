"""The site's pods: what each source last said, merged into one record for each pod. No I/O."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

from podcourier.edge.merge import View, Views, merged_record
from podcourier.edge.pods import SeenPod
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.meaning import fingerprint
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
    was_whole: bool = False
    failing: bool = True


@dataclass(frozen=True, slots=True)
class _Built:
    inputs: tuple[list[View], bool]
    record: Json | None
    fault: str | None


def _owners_by_name(groups: Mapping[str, list[View]], unplaced: list[View]) -> dict[str, str]:
    """For each made-up UID, the real one of the pod that it describes.

    The kubelet calls the pod of the manifest `web` "web-NODE". Only some sources tell the node's name,
    so the longest manifest name that fits is taken. Of two pods with one name, the newer is meant.
    """
    manifests = {(view.pod.namespace, view.pod.name): view for view in unplaced}
    owners = {}
    for views in sorted(groups.values(), key=_created_at):
        pod = views[0].pod
        name = pod.name
        while name and (pod.namespace, name) not in manifests:
            name = name.rpartition("-")[0] if any(view.pod.is_static for view in views) else ""
        if name and all(view.source != manifests[pod.namespace, name].source for view in views):
            owners[manifests[pod.namespace, name].pod.uid] = pod.uid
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
        holding.failing = True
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
                views.append(View(pod, source, not holding.failing))
        owners = _owners_by_name(groups, unplaced) if unplaced and len(self._holdings) > 1 else {}
        for view in unplaced:
            if uid := owners.get(view.pod.uid):
                groups[uid].append(view)
            elif view.pod.status or view.pod.fault or self._reports_manifests:
                groups[view.pod.uid].append(view)
        return groups

    def merge(self, now: datetime) -> None:
        """Bring `records` and `faults` up to date. A record that means the same stays the same object."""
        all_work = not any(holding.failing for holding in self._holdings)
        built = {}
        for uid, views in self._by_uid().items():
            last, inputs = self._built.get(uid), (views, all_work)
            if last is None or last.inputs != inputs:
                last = _Built(inputs, *self._build(uid, Views.of(*inputs), now))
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

    def _build(self, uid: str, views: Views, now: datetime) -> tuple[Json | None, str | None]:
        """Its record and its fault. A pod with a fault keeps the record that it had."""
        previous = self.records.get(uid)
        try:
            record = merged_record(uid, views, previous, now)
        except BadRecord as error:
            return previous, f"pod {views.lead.namespace}/{views.lead.name or uid} is set aside: {error}"
        if record and previous and (record == previous or fingerprint(record) == fingerprint(previous)):
            return previous, None
        return record, None
