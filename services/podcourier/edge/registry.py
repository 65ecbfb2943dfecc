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


@dataclass
class _Holding:
    pods: dict[str, SeenPod] = field(default_factory=dict)
    was_whole: bool = False
    failing: bool = True


@dataclass(frozen=True, slots=True)
class _Built:
    views: Views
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
        self.records: Mapping[str, Json] = known
        self.faults: list[str] = []

    @property
    def whole(self) -> bool:
        return all(holding.was_whole for holding in self._holdings)

    def put(self, source: int, pod: SeenPod) -> Change:
        pods = self._holdings[source].pods
        held = pods.get(pod.uid)
        if held is pod or held == pod:
            return Change.UNCHANGED
        pods[pod.uid] = pod
        return Change.NEW if held is None else Change.UPDATED

    def replace(self, source: int, pods: Mapping[str, SeenPod]) -> None:
        """A whole answer: what it lacks is gone."""
        self._holdings[source] = _Holding(dict(pods), was_whole=True, failing=False)

    def update(self, source: int, pods: Mapping[str, SeenPod]) -> None:
        """A failure or a partial answer: nothing is gone."""
        holding = self._holdings[source]
        holding.failing = True
        for pod in pods.values():
            if pod.uid in holding.pods or len(holding.pods) < PODS_PER_NODE:
                self.put(source, pod)

    def _by_uid(self) -> dict[str, list[View]]:
        """Each pod's views. One with no UID joins the pod of its full name, if another source has it."""
        groups: dict[str, list[View]] = defaultdict(list)
        unplaced: list[View] = []
        for source, holding in enumerate(self._holdings):
            for pod in holding.pods.values():
                (groups[pod.uid] if pod.has_own_uid else unplaced).append(
                    View(pod, source, not holding.failing)
                )
        owners = _owners_by_name(groups, unplaced) if unplaced and len(self._holdings) > 1 else {}
        for view in unplaced:
            if uid := owners.get(view.pod.uid):
                groups[uid].append(view)
            elif view.pod.status or view.pod.fault or self._reports_manifests:
                groups[view.pod.uid].append(view)
        return groups

    def merge(self, now: datetime) -> None:
        """Bring `records` and `faults` up to date. A record that means the same stays the same object."""
        settled = not any(holding.failing for holding in self._holdings)
        built = {}
        for uid, group in self._by_uid().items():
            views = Views.of(group, settled)
            last = self._built.get(uid)
            built[uid] = last if last and last.views == views else self._build(uid, views, now)
        self._built = built
        self.faults = sorted(each.fault for each in built.values() if each.fault)

        records = {} if self.whole else dict(self.records)
        records |= {uid: each.record for uid, each in built.items() if each.record}
        if len(records) > PODS_PER_NODE:
            self.faults.insert(0, f"the sources have more than the limit of {PODS_PER_NODE:,} pods on a node")
            seniors_first = sorted(records, key=lambda uid: uid not in self.records)
            records = {uid: records[uid] for uid in seniors_first[:PODS_PER_NODE]}
        self.records = records

    def _build(self, uid: str, views: Views, now: datetime) -> _Built:
        previous = self.records.get(uid)
        try:
            record = merged_record(uid, views, previous, now)
        except BadRecord as error:
            return _Built(
                views, previous, f"pod {views.lead.namespace}/{views.lead.name} is set aside: {error}"
            )
        if record and previous and (record == previous or fingerprint(record) == fingerprint(previous)):
            record = previous
        return _Built(views, record, None)
