"""One workload's pods at one site: which are done because of their siblings, and the workload's health."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from podcourier.cloud.store.schema.assessor_tables import AssessedPodRow
from podcourier_schemas.health import Traits
from podcourier_schemas.health.siblings import ENDING, is_retired

Pod = AssessedPodRow
Key = tuple[str, str]  # A namespace and a workload.

# As plain numbers, which are much quicker to test than flags.
ONE_OFF, DELETING = int(Traits.ONE_OFF), int(Traits.DELETING)
_age = attrgetter("created", "first_seen")
_by_age = attrgetter("created", "first_seen", "uid")


class Verdict(NamedTuple):
    health: str
    cause: str | None = None


UNKNOWN = Verdict("unknown")


def missing(vanished: str | None) -> Verdict:
    return Verdict("missing", vanished or "it is expected, and has no pod")


class Pods:
    """The pods that count for a workload. A change costs little however many there are."""

    def __init__(self, pods: Iterable[Pod] = (), unread: Counter[str] | None = None) -> None:
        self.unread = unread  # More pods that are up, by their images: see tally.py. None if all were read.
        self.all: dict[str, Pod] = {}
        self._by_health: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._ending: dict[str, Pod] = {}  # Finished or being deleted, and not done.
        self._newest: Pod | None = None
        for pod in pods:
            self._add(pod)

    @property
    def up(self) -> int:
        return len(self._by_health["up"]) + self.unread_up

    @property
    def unread_up(self) -> int:
        return self.unread.total() if self.unread else 0

    def up_by_images(self) -> Counter[str]:
        counts = Counter(pod.images_json or "[]" for pod in self._by_health["up"].values())
        counts.update(self.unread)
        return counts

    def unfinished(self) -> list[Pod]:
        return [pod for pod in self.all.values() if not pod.done and pod.health != "done"]

    def _add(self, pod: Pod) -> None:
        pod.done = bool(pod.done and pod.traits & ENDING)  # A container that is started again counts again.
        self.all[pod.uid] = pod
        if not pod.done and pod.health != "done":
            self._by_health[pod.health][pod.uid] = pod
            if pod.traits & ENDING and pod.health != "unknown":
                self._ending[pod.uid] = pod
        if self._newest is None or _age(pod) >= _age(self._newest):
            self._newest = pod

    def _stop_counting(self, uid: str) -> None:
        if pod := self.all.get(uid):
            self._by_health[pod.health].pop(uid, None)
            self._ending.pop(uid, None)

    def remove(self, uid: str) -> None:
        self._stop_counting(uid)
        self.all.pop(uid, None)
        if self._newest and self._newest.uid == uid:
            self._newest = max(self.all.values(), key=_by_age, default=None)

    def put(self, pod: Pod) -> list[Pod]:
        """Add or replace a pod. Return the pods that are done because of it."""
        newest, was_up = self._newest, self.up
        self._stop_counting(pod.uid)
        self._add(pod)
        if newest is None or _age(pod) > _age(newest) or was_up < self.up <= 2:
            return self.retire()
        return self._retire([pod]) if pod.uid in self._ending else []

    def retire(self) -> list[Pod]:
        """Mark as done each pod that nobody waits for, and return those."""
        return self._retire(sorted(self._ending.values(), key=_by_age))

    def _retire(self, ending: list[Pod]) -> list[Pod]:
        for pod in ending:
            has_newer = self._newest is not None and _age(self._newest) > _age(pod)
            if is_retired(pod.traits, has_newer, another_is_up=self.up > (pod.health == "up")):
                self._stop_counting(pod.uid)
                pod.done = True
        return [pod for pod in ending if pod.done]

    def has_other_images_after(self, pod: Pod, since: int) -> bool:
        """Whether a newer pod with other images changed at `since` or later, as in a roll-out."""
        newest = self._newest
        if newest is None or _age(newest) <= _age(pod):
            return False
        return newest.images_json != pod.images_json and newest.changed_at >= since

    def verdict(self, expected: int) -> Verdict:
        """For a workload that has a pod."""
        down, unknown = self._by_health["down"], self._by_health["unknown"]
        if down:
            return Verdict("degraded" if self.up else "down", max(down.values(), key=_by_age).cause)
        if unknown and self.up < max(expected, 1):
            return UNKNOWN
        return _by_count(self.up, expected)

    def verdict_after_boot(self, expected: int, off_since: int, cause: str) -> Verdict:
        """From when the machine went off until its agent is back. Only a pod that changed since can be up."""
        up = sum(pod.changed_at > off_since for pod in self._by_health["up"].values())
        if up:
            return _by_count(up, expected)
        return Verdict("down", cause) if expected or any(self._by_health.values()) else Verdict("done")


def _by_count(up: int, expected: int) -> Verdict:
    if up < expected:
        return Verdict("degraded" if up else "down", f"{up} of {expected} expected pods up")
    return Verdict("up" if up else "done")
