"""What happens at a shop in some minutes: pods start, crash, hang, are replaced and go, and the machine restarts."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

from tests.support.samples.times import stamp, terminated

_OWNERS = {"till": ("ReplicaSet", "till-5d8f7c9b6d"), "report": ("Job", "report-29000000"), "scale": None}
_STEPS_APART_S = (1, 2, 10, 40, 150)


@dataclass(frozen=True)
class Pod:
    """Times are Unix seconds on the site's clock. A run that has ended is (exit code, start, end)."""

    workload: str
    created: int
    started: int
    ready: bool = True
    restarts: int = 0
    ended: tuple[int, int, int] | None = None
    ended_before: tuple[int, int, int] | None = None
    deleted: int | None = None


class Step(NamedTuple):
    at: int  # Seconds from the start.
    pods: dict[str, Pod]
    off_for: int = 0  # The machine then shuts down, for this many seconds.


def as_record(uid, pod):
    is_job, owner = pod.workload == "report", _OWNERS[pod.workload]
    container = {"name": "app", "image": "shop/app:1", "ready": pod.ready, "restartCount": pod.restarts}
    container["state"] = (
        terminated(*pod.ended) if pod.ended else {"running": {"startedAt": stamp(pod.started)}}
    )
    container["lastState"] = terminated(*pod.ended_before) if pod.ended_before else {}
    phase = ("Failed" if pod.ended[0] else "Succeeded") if is_job and pod.ended else "Running"
    metadata = {"creationTimestamp": stamp(pod.created), "labels": {"pod-template-hash": "5d8f7c9b6d"}}
    if owner:
        metadata["ownerReferences"] = [{"kind": owner[0], "name": owner[1]}]
    if pod.deleted:
        metadata["deletionTimestamp"] = stamp(pod.deleted)
    spec = {
        "restartPolicy": "Never" if is_job else "Always",
        "containers": [{"name": "app", "image": "shop/app:1"}],
    }
    conditions = [{"type": "Ready", "status": str(pod.ready)}]
    return {
        "UID": uid,
        "Name": f"{owner[1]}-{uid}" if owner else pod.workload,
        "Namespace": "default",
        "Status": {"phase": phase, "conditions": conditions, "containerStatuses": [container]},
        "Pod": {"metadata": metadata, "spec": spec},
    }


def _changed(pod, now, rng):
    """None if the pod is removed."""
    chance = rng.random()
    if chance < (0.6 if pod.deleted else 0.15) or (pod.ended and pod.workload == "report"):
        return None
    if chance < 0.25:
        return replace(pod, deleted=pod.deleted or now)
    if pod.ended:
        restarts = pod.restarts + rng.choice([1, 1, 3])
        return replace(pod, started=now, ready=True, restarts=restarts, ended=None, ended_before=pod.ended)
    if chance < 0.4:
        return replace(pod, ready=not pod.ready)
    return replace(pod, ready=False, ended=(rng.choice([0, 1, 137, 143]), pod.started, now))


def script(rng, clock_at_start):
    """The first step is what the agent finds as it starts."""
    steps, pods, uids, at = [], {}, (f"u{number}" for number in itertools.count()), 0
    for _ in range(rng.randint(6, 16)):
        at += rng.choice(_STEPS_APART_S) if steps else 0
        now, pods = clock_at_start + at, dict(pods)
        if pods and rng.random() < 0.8:
            uid = rng.choice(list(pods))
            pods[uid] = _changed(pods[uid], now, rng)
            pods = {uid: pod for uid, pod in pods.items() if pod}
        if not pods or rng.random() < 0.3:
            pods[next(uids)] = Pod(rng.choice(list(_OWNERS)), now, now)
        steps.append(Step(at, pods, rng.choice([5, 200]) if rng.random() < 0.08 else 0))
        at += steps[-1].off_for
    return steps
