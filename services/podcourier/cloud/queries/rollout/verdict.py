"""Whether a site has passed a roll-out, and whether enough sites have. There is no I/O here.

The first row that fits counts:

| state     | when                                                                                     |
|-----------|------------------------------------------------------------------------------------------|
| `failed`  | the image crashed there in this attempt, or a current site cannot start it               |
| `silent`  | the site's rows are stale                                                                |
| `waiting` | a pod runs something else or is not up, or has not been up for long enough               |
| `passed`  | otherwise                                                                                |

A crash belongs to an earlier attempt once the image has been deployed there again: somebody replaced the pod
that crashed, or another version was up in between. Swarm and systemd replace a crashed pod by themselves, so
that is no new attempt. An old crash is also left out, unless its pod is still down.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction
from typing import Literal, NamedTuple

from podcourier.cloud.queries.crashes.listing import crashed_with
from podcourier_schemas.health.images import ContainerImage, parse_image
from podcourier_schemas.times import format_time

State = Literal["failed", "silent", "waiting", "passed"]
WORST_FIRST: tuple[State, ...] = ("failed", "silent", "waiting", "passed")
_RECENT = timedelta(hours=1)


class Goal(NamedTuple):
    image: str
    up_for: timedelta
    asked_at: datetime  # When the wait began.

    @property
    def crashes_since(self) -> datetime:
        return self.asked_at - max(self.up_for, _RECENT)


class Pod(NamedTuple):
    """One that is not done, nor a one-off."""

    uid: str
    name: str
    health: str
    cause: str | None
    is_finished: bool
    is_supervised: bool  # Swarm or systemd replaces it after a crash.
    images: list[ContainerImage]  # What really runs.
    blocked: list[ContainerImage]  # What cannot start, if the pod is down.
    steady_since: datetime  # Since when it has been ready with these images, and with no restart.


class Workload(NamedTuple):
    health: str
    since: datetime
    cause: str | None


class Crash(NamedTuple):
    """The last one of a container with one image, exit code and reason."""

    uid: str
    pod: str
    container: str | None
    image: str | None
    exit_code: int | None
    reason: str | None
    at: datetime


@dataclass
class Site:
    """What is known of the workload at one site, in all the chosen namespaces."""

    node: str
    health: str
    stale: bool
    cause: str | None
    backlog: int
    last_seen: datetime | None
    workloads: list[Workload] = field(default_factory=list)  # Not those that are done.
    pods: list[Pod] = field(default_factory=list)
    crashes: list[Crash] = field(default_factory=list)
    last_up: dict[tuple[str, ...], datetime] = field(default_factory=dict)  # By a pod's images.


class Verdict(NamedTuple):
    node: str
    state: State
    since: datetime | None
    detail: str | None


def _any_runs(containers: Sequence[ContainerImage], image: str) -> bool:
    return any(container.runs(image) for container in containers)


def _spellings(site: Site, image: str) -> set[str]:
    """History and crashes have no image ids, so a build is known there by the tags that it runs under."""
    spellings = {image}
    for pod in site.pods:
        containers = {each.container for each in pod.images if each.runs(image)}
        spellings |= {each.image for each in pod.images if each.container in containers}
    return spellings


def _is_one_of(image: str, spellings: set[str]) -> bool:
    return any(ContainerImage("", image).runs(each) for each in spellings)


def _crashes_of_this_attempt(site: Site, goal: Goal) -> Iterator[Crash]:
    if not site.crashes:
        return
    spellings, pods = _spellings(site, goal.image), {pod.uid: pod for pod in site.pods}
    with_image = [pod for pod in site.pods if _any_runs(pod.images, goal.image)]
    others_up = [
        at for images, at in site.last_up.items() if not any(_is_one_of(i, spellings) for i in images)
    ]
    for crash in site.crashes:
        pod = pods.get(crash.uid)
        if not _is_one_of(crash.image or "", spellings):
            continue
        is_still_down = pod in with_image and pod and pod.health == "down"
        if crash.at < goal.crashes_since and not is_still_down:
            continue
        was_replaced = pod is None and with_image and not any(each.is_supervised for each in with_image)
        was_rolled_back = len(with_image) == len(pods) > 0 and any(at > crash.at for at in others_up)
        if not (was_replaced or was_rolled_back):
            yield crash


def _why_not_up(site: Site, image: str) -> str | None:
    running = [pod for pod in site.pods if not pod.is_finished]
    for pod in running:
        if not _any_runs(pod.images, image):
            by_digest = bool(parse_image(image).digest)
            shown = [(by_digest and each.image_id) or each.image for each in pod.images]
            return f"{pod.name} runs {', '.join(shown) or 'no known image'}"
    for pod in site.pods:
        if pod.health != "up":
            return f"{pod.name} is {pod.health}" + (f": {pod.cause}" if pod.cause else "")
    for workload in site.workloads:
        if workload.health != "up":
            return f"it is {workload.health}" + (f": {workload.cause}" if workload.cause else "")
    if site.backlog:  # These may hold a crash.
        return "changes still wait at the site"
    return None if running else "it has no pod"


def judge_site(site: Site, goal: Goal, now: datetime) -> Verdict:
    if crash := max(_crashes_of_this_attempt(site, goal), key=lambda each: each.at, default=None):
        how = crashed_with(crash.exit_code, crash.reason)
        return Verdict(site.node, "failed", crash.at, f"container {crash.container} of {crash.pod} {how}")
    if site.stale:
        return Verdict(
            site.node, "silent", site.last_seen, ": ".join(filter(None, (site.health, site.cause)))
        )
    for pod in site.pods:
        if pod.health == "down" and _any_runs(pod.blocked, goal.image):
            return Verdict(site.node, "failed", None, f"{pod.name} cannot start: {pod.cause}")
    if why := _why_not_up(site, goal.image):
        return Verdict(site.node, "waiting", None, why)
    # A pod's own history does not show a power cut, and the assessor's verdict may lag behind the pods.
    since = min(max([pod.steady_since for pod in site.pods] + [each.since for each in site.workloads]), now)
    if now - since < goal.up_for:
        until = format_time(since + goal.up_for)
        return Verdict(site.node, "waiting", since, f"it passes if it stays up until {until}")
    return Verdict(site.node, "passed", since, None)


class Tally:
    def __init__(self, verdicts: Sequence[Verdict], share: Fraction) -> None:
        self.counts = Counter(each.state for each in verdicts)
        self.total = len(verdicts)
        self.needed = max(math.ceil(self.total * share), 1)

    @property
    def has_passed(self) -> bool:
        return self.counts["passed"] >= self.needed

    @property
    def has_failed(self) -> bool:
        """Even if all the others pass, they are too few."""
        return self.counts["failed"] > 0 and self.total - self.counts["failed"] < self.needed
