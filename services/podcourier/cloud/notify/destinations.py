"""Each receiver, with the routes that lead to it."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from podcourier.cloud.notify.message import Incident, Receiver
from podcourier.cloud.notify.receivers import open_receiver
from podcourier.cloud.process.routes import Route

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


def destinations_of(routes: Sequence[Route]) -> list[Destination]:
    """A URL that several routes name hears of each incident once, signed with the first secret that it has."""
    by_url = defaultdict(list)
    for route in routes:
        by_url[route.url].append(route)
    return [
        Destination(
            hashlib.sha256(url.encode(errors="surrogateescape")).hexdigest(),
            open_receiver(url, next((route.secret for route in its if route.secret), None)),
            tuple(its),
        )
        for url, its in by_url.items()
    ]
