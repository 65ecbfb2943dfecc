"""Each receiver, with the routes that lead to it."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from podcourier.cloud.notify.message import Incident, Receiver
from podcourier.cloud.process.routes import Route
from podcourier.errors import UsageError

RECEIVER_PART = "receiver "


@dataclass(frozen=True)
class Destination:
    key: str  # The hash of its URL.
    receiver: Receiver
    routes: tuple[Route, ...]

    @property
    def part(self) -> str:
        """Its key in `Stats.problems`, and the `workload` of its `cloud` incident."""
        return RECEIVER_PART + self.receiver.name

    def wants(self, incident: Incident) -> bool:
        if incident["kind"] == "cloud" and incident["workload"] == self.part:
            return False
        return any(route.takes(incident) for route in self.routes)


def failures_that_are_told(
    destinations: Sequence[Destination], problems: Mapping[str, str | None]
) -> set[str]:
    """The parts of the receivers whose failure a working receiver hears of."""
    working = [each for each in destinations if not problems.get(each.part)]
    return {
        each.part
        for each in destinations
        if any(other.wants({"kind": "cloud", "node": None, "workload": each.part}) for other in working)
    }


def receiver_of(route: Route) -> Receiver:
    """Checks its URL. The HTTP client is slow to import, and a cloud with no receiver needs none."""
    from podcourier.cloud.notify.receivers import open_receiver

    return open_receiver(route.url, route.secret)


def destinations_of(routes: Sequence[Route]) -> list[Destination]:
    """A URL that several routes name hears of each incident once, signed with the first secret that it has."""
    by_url = defaultdict(list)
    for route in routes:
        by_url[route.url].append(route)
    destinations = []
    for number, (url, its) in enumerate(by_url.items(), 1):
        try:
            receiver = receiver_of(next((route for route in its if route.secret), its[0]))
        except UsageError as error:
            raise UsageError(f"URL {number} of {its[0].origin} cannot be used. {error}") from None
        destinations.append(Destination(hashlib.sha256(url.encode()).hexdigest(), receiver, tuple(its)))
    return destinations
