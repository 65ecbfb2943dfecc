"""The site's pods: a cache of each source's last readings, merged into one record for each pod. No I/O.

A source is in one of three states. Only a complete reading or an event removes pods from its cache.

| state   | after a complete reading (`replace`) | after a partial or failed one (`update`) |
|---------|--------------------------------------|------------------------------------------|
| UNREAD  | HEALTHY                              | UNREAD                                   |
| HEALTHY | HEALTHY                              | FAILING                                  |
| FAILING | HEALTHY                              | FAILING                                  |

An event (`amend`) changes single pods, and leaves the state as it is.

A pod starts as restored if the previous run knew it. A `merge` visits only the pods that may have changed, and
applies the first row that fits.

| when                                       | the pod is | its record is             |
|--------------------------------------------|------------|---------------------------|
| a cache has it, and it can be merged       | merged     | built by `merge.py`       |
| it is invalid, or merging it hits a bug    | set aside  | the last good one, if any |
| it is restored, and some source is UNREAD  | restored   | the previous run's        |
| no cache has it                            | gone       | removed                   |
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from itertools import islice

from podcourier.edge.pods.diff import Changed
from podcourier.edge.pods.manifests import manifests_and_namesakes, match_manifests, name_prefixes
from podcourier.edge.pods.merge import BestViews, PodView, merged_record
from podcourier.edge.pods.runtime.status import lags_behind
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.normalize import fingerprint
from podcourier_schemas.records import BadRecord

_TOO_MANY = f"the sources have more than the limit of {PODS_PER_NODE:,} pods on a node"
_SourcesHealth = tuple[bool, set[int]]  # Whether all are HEALTHY, and which are UNREAD.
_MergeInputs = tuple[list[PodView], bool, set[int]]  # The arguments of `BestViews.of`.


class SourceState(Enum):
    UNREAD = auto()
    HEALTHY = auto()
    FAILING = auto()


@dataclass
class _SourceCache:
    state: SourceState = SourceState.UNREAD
    pods: dict[str, SeenPod] = field(default_factory=dict)
    # Those of the latest reading and the events since.
    fresh: dict[str, SeenPod] = field(default_factory=dict)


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
        self._restored = dict(known)
        self._last_health: _SourcesHealth | None = None  # At the last merge.
        self._pending: dict[str, None] = {}  # The UIDs whose views have changed since then, in order.
        self._matchable: list[str] = []  # Manifests, and the pods that they could describe.
        self._waiting: dict[str, Json] = {}  # New pods' records, for which the limit leaves no room.
        self._set_aside: dict[str, str] = {}  # Why, by UID.
        self.records = dict(known)
        self.visited: Collection[str] = ()  # The UIDs that the last merge visited.
        self.bugs: list[Exception] = []  # Those that the last merge hit, for the caller to log.

    @property
    def whole(self) -> bool:
        """Whether every source has given a complete reading since the start."""
        return all(cache.state is not SourceState.UNREAD for cache in self._caches)

    @property
    def errors(self) -> list[str]:
        return [_TOO_MANY] * bool(self._waiting) + sorted(self._set_aside.values())

    @property
    def fresh_pods(self) -> list[Mapping[str, SeenPod]]:
        """Each source's pods, without those that are only cached."""
        return [cache.fresh for cache in self._caches]

    def amend(self, source: int, pods: Mapping[str, SeenPod | None]) -> None:
        """Apply an event. None stands for a pod that is gone from this source."""
        cache = self._caches[source]
        for uid, pod in pods.items():
            if (fresh := cache.fresh.get(uid)) and (fresh is pod or fresh == pod):
                continue
            self._pending[uid] = None
            if pod is None:
                cache.pods.pop(uid, None)
                cache.fresh.pop(uid, None)
            elif uid in cache.pods or len(cache.pods) < PODS_PER_NODE:
                cache.pods[uid] = cache.fresh[uid] = pod

    def update(self, source: int, pods: Mapping[str, SeenPod]) -> None:
        """Apply a partial reading, or with no pods a failed one. It removes nothing."""
        cache = self._caches[source]
        for uid in [uid for uid in cache.fresh if uid not in pods]:
            del cache.fresh[uid]
            self._pending[uid] = None
        if cache.state is SourceState.HEALTHY:
            cache.state = SourceState.FAILING
        self.amend(source, pods)

    def replace(self, source: int, pods: Mapping[str, SeenPod]) -> None:
        """Apply a complete reading. A pod that is not in it is gone from this source."""
        cache = self._caches[source]
        self.amend(source, {uid: None for uid in cache.pods if uid not in pods})
        self.update(source, pods)
        cache.state = SourceState.HEALTHY

    def _views_of(self, uids: Collection[str]) -> list[PodView]:
        return [
            PodView(pod, source, uid in cache.fresh)
            for source, cache in enumerate(self._caches)
            for uid in uids
            if (pod := cache.pods.get(uid))
        ]

    def _take_uids_to_visit(self, health: _SourcesHealth) -> dict[str, None]:
        """The sources' health and a manifest can each change the record of any pod."""
        uids, self._pending = self._pending, {}
        last_health, self._last_health = self._last_health, health
        if health != last_health or not all(view.pod.has_own_uid for view in self._views_of(uids)):
            cached = (uid for cache in self._caches for uid in cache.pods)
            return dict.fromkeys([*self.records, *cached]) | uids
        return uids | dict.fromkeys(self._matchable)

    def _by_pod(self, all_views: list[PodView]) -> dict[str, list[PodView]]:
        """A manifest, which has no UID, joins the pod that it describes if another source has that pod."""
        views: dict[str, list[PodView]] = defaultdict(list)
        manifests: list[PodView] = []
        for view in all_views:
            (views[view.pod.uid] if view.pod.has_own_uid else manifests).append(view)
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

    def merge(self, now: datetime) -> Changed:
        """Update `records` and `errors`. A record whose meaning has not changed stays the same object."""
        all_healthy = all(cache.state is SourceState.HEALTHY for cache in self._caches)
        unread = {source for source, cache in enumerate(self._caches) if cache.state is SourceState.UNREAD}
        uids, self.bugs = self._take_uids_to_visit((all_healthy, unread)), []
        all_views = self._views_of(uids)
        self._matchable = manifests_and_namesakes(all_views)
        views = self._by_pod(all_views)
        if not unread:
            self._restored = {}
        records: dict[str, Json | None] = {}
        for uid in uids:
            self._set_aside.pop(uid, None)
            if uid not in views:
                self._merged.pop(uid, None)
                records[uid] = self._restored.get(uid)
                continue
            last, inputs = self._merged.get(uid), (views[uid], all_healthy, unread)
            merged = last if last and last.inputs == inputs else self._merge_pod(uid, inputs, now)
            self._merged[uid], records[uid] = merged, merged.record
            self._restored.pop(uid, None)
            if merged.error:
                self._set_aside[uid] = merged.error
        changed = self._store(records)
        self.visited = {**records, **changed}.keys()
        return changed

    def _store(self, records: Changed) -> Changed:
        """Return those that differ. At the limit, a new pod waits until another has gone."""
        changed: dict[str, Json | None] = {}
        for uid, record in records.items():
            if record is None:
                self._waiting.pop(uid, None)
                if self.records.pop(uid, None):
                    changed[uid] = None
            elif uid not in self.records:
                self._waiting[uid] = record
            elif record is not self.records[uid]:
                self.records[uid] = changed[uid] = record
        for uid in list(islice(self._waiting, max(PODS_PER_NODE - len(self.records), 0))):
            self.records[uid] = changed[uid] = self._waiting.pop(uid)
        self._waiting = self._waiting or {}  # Iterating over an emptied dict still visits all its slots.
        return changed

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
