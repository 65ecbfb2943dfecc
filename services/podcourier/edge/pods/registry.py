"""The site's pods: a cache of each source's last readings, merged into one record for each pod. No I/O.

A source is in one of three states. Only a complete reading removes pods from its cache.

| state   | after a complete reading (`replace`) | after a partial or failed one (`update`) |
|---------|--------------------------------------|------------------------------------------|
| UNREAD  | HEALTHY                              | UNREAD                                   |
| HEALTHY | HEALTHY                              | FAILING                                  |
| FAILING | HEALTHY                              | FAILING                                  |

A pod starts as restored if the previous run knew it. Each `merge` applies the first row that fits.

| when                                       | the pod is | its record is             |
|--------------------------------------------|------------|---------------------------|
| a cache has it, and it can be merged       | merged     | built by `merge.py`       |
| it is invalid, or merging it hits a bug    | set aside  | the last good one, if any |
| it is restored, and some source is UNREAD  | restored   | the previous run's        |
| no cache has it                            | gone       | removed                   |
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

from podcourier.edge.pods.manifests import match_manifests, name_prefixes
from podcourier.edge.pods.merge import BestViews, PodView, merged_record
from podcourier.edge.pods.runtime.status import lags_behind
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.normalize import fingerprint
from podcourier_schemas.records import BadRecord

_MergeInputs = tuple[list[PodView], bool, set[int]]  # The arguments of `BestViews.of`.


class SourceState(Enum):
    UNREAD = auto()
    HEALTHY = auto()
    FAILING = auto()


@dataclass
class _SourceCache:
    state: SourceState = SourceState.UNREAD
    pods: dict[str, SeenPod] = field(default_factory=dict)
    fresh_uids: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class _MergedPod:
    """Cached until its inputs change. With an error, the pod is set aside."""

    inputs: _MergeInputs
    reported: Json | None
    record: Json | None
    error: str | None = None


class Registry:
    def __init__(self, sources: int, known: Mapping[str, Json], reports_manifests: bool = True) -> None:
        """`known` are the previous run's records. With `reports_manifests`, a manifest alone counts as a pod."""
        self._caches = [_SourceCache() for _ in range(sources)]
        self._reports_manifests = reports_manifests
        self._merged: dict[str, _MergedPod] = {}
        self._restored = known
        self.records: Mapping[str, Json] = known
        self.errors: list[str] = []
        self.bugs: list[Exception] = []  # Those that the last merge hit, for the caller to log.

    @property
    def whole(self) -> bool:
        """Whether every source has given a complete reading since the start."""
        return all(cache.state is not SourceState.UNREAD for cache in self._caches)

    def update(self, source: int, pods: Mapping[str, SeenPod]) -> None:
        """Apply a partial reading, or with no pods a failed one. It removes nothing."""
        cache = self._caches[source]
        cache.fresh_uids = frozenset(pods)
        if cache.state is SourceState.HEALTHY:
            cache.state = SourceState.FAILING
        for uid, pod in pods.items():
            cached = cache.pods.get(uid)
            # Keep the cached object if it is equal, so that `merge` can compare by identity.
            if cached is not pod and cached != pod and (cached or len(cache.pods) < PODS_PER_NODE):
                cache.pods[uid] = pod

    def replace(self, source: int, pods: Mapping[str, SeenPod]) -> None:
        """Apply a complete reading. A pod that is not in it is gone from this source."""
        cache = self._caches[source]
        cache.pods = {uid: pod for uid, pod in cache.pods.items() if uid in pods}
        self.update(source, pods)
        cache.state = SourceState.HEALTHY

    def _views_by_uid(self) -> dict[str, list[PodView]]:
        """A manifest, which has no UID, joins the pod that it describes if another source has that pod."""
        views: dict[str, list[PodView]] = defaultdict(list)
        manifests: list[PodView] = []
        for source, cache in enumerate(self._caches):
            for pod in cache.pods.values():
                group = views[pod.uid] if pod.has_own_uid else manifests
                group.append(PodView(pod, source, pod.uid in cache.fresh_uids))
        matches = match_manifests(views, manifests) if manifests and len(self._caches) > 1 else {}
        reserved = self._reserved_names(views) if manifests else set()
        for view in manifests:
            pod = view.pod
            may_match_later = (pod.namespace, pod.name) in reserved and pod.uid not in self.records
            if uid := matches.get(pod.uid):
                views[uid].append(view)
            elif pod.status or pod.error or (self._reports_manifests and not may_match_later):
                views[pod.uid].append(view)
        return views

    def _reserved_names(self, views: Mapping[str, list[PodView]]) -> set[tuple[str, str]]:
        """Names that a restored pod's manifest could have. Such a manifest waits, or it would be a second pod."""
        return {
            (record.get("Namespace", ""), prefix)
            for uid, record in self._restored.items()
            if uid not in views and not self.whole
            for prefix in name_prefixes(record.get("Name", ""))
        }

    def merge(self, now: datetime) -> None:
        """Update `records` and `errors`. A record whose meaning has not changed stays the same object."""
        all_healthy = all(cache.state is SourceState.HEALTHY for cache in self._caches)
        unread = {source for source, cache in enumerate(self._caches) if cache.state is SourceState.UNREAD}
        merged, self.bugs = {}, []
        for uid, views in self._views_by_uid().items():
            last, inputs = self._merged.get(uid), (views, all_healthy, unread)
            merged[uid] = last if last and last.inputs == inputs else self._merge_pod(uid, inputs, now)
        self._merged = merged
        self.errors = sorted(each.error for each in merged.values() if each.error)

        self._restored = {uid: each for uid, each in self._restored.items() if unread and uid not in merged}
        records = self._restored | {uid: each.record for uid, each in merged.items() if each.record}
        if len(records) > PODS_PER_NODE:
            self.errors.insert(0, f"the sources have more than the limit of {PODS_PER_NODE:,} pods on a node")
            existing_first = sorted(records, key=lambda uid: uid not in self.records)
            records = {uid: records[uid] for uid in existing_first[:PODS_PER_NODE]}
        self.records = records

    def _merge_pod(self, uid: str, inputs: _MergeInputs, now: datetime) -> _MergedPod:
        previous, pod, reported = self.records.get(uid), inputs[0][0].pod, None
        try:
            views = BestViews.of(*inputs)
            pod, reported = views.identity, views.reported
            keep_status = views.runtime_is_unavailable and self._record_covers(uid, reported)
            record = merged_record(uid, views, previous, now, keep_status)
            if record and previous and (record == previous or fingerprint(record) == fingerprint(previous)):
                record = previous
            return _MergedPod(inputs, reported, record)
        except BadRecord as error:
            cause = str(error)
        except Exception as error:  # noqa: BLE001 - one odd pod must not stop the reports of all the others.
            self.bugs.append(error)  # Its message may quote the pod, so only its type leaves the site.
            cause = f"merging it hit a bug in podcourier ({type(error).__name__}). See the agent's log"
        problem = f"pod {pod.namespace}/{pod.name or uid} is set aside: {cause}"
        return _MergedPod(inputs, reported, previous, problem)

    def _record_covers(self, uid: str, reported: Json | None) -> bool:
        """Whether the pod's record already takes this status into account, perhaps with the runtime's corrections."""
        if reported is None:
            return False
        if (last := self._merged.get(uid)) and last.reported:
            return reported == last.reported
        return lags_behind(reported, self.records.get(uid, {}).get("Status") or {})
