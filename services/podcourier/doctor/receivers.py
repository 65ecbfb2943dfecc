"""Checks each receiver's URL, and on request sends it a test message."""

import time
from collections.abc import Callable, Iterator, Sequence

from podcourier.cloud.notify.contents import timestamp
from podcourier.cloud.notify.destinations import Destination, destinations_of
from podcourier.cloud.notify.message import Message
from podcourier.cloud.notify.outbox import new_message_id
from podcourier.cloud.notify.receivers import open_receiver
from podcourier.cloud.process.routes import Route
from podcourier.doctor.findings import Finding
from podcourier.errors import PodcourierError
from podcourier.tasks import DaemonThreads


def _check(destination: Destination, send_test: bool, on_accepted: Callable[[str], object]) -> Finding:
    origins = " and ".join(dict.fromkeys(route.origin for route in destination.routes))
    named = f"{destination.receiver.name}, from {origins}"
    if not send_test:
        return Finding("receiver", "ok", f"{named}: Its URL is valid. --send-test tries it.")
    attempt = destination.receiver.send(Message(new_message_id(), timestamp(time.time()), [], "test"))
    if attempt.outcome == "delivered":
        on_accepted(destination.key)
        return Finding("receiver", "ok", f"{named}: It accepted the test message.")
    return Finding("receiver", "failed", f"{named}: {attempt.problem}")


def check_receivers(
    routes: Sequence[Route], send_test: bool, on_accepted: Callable[[str], object]
) -> Iterator[Finding]:
    """`on_accepted` gets the key of each receiver that takes the test message."""
    if send_test and not routes:
        yield Finding(
            "receiver", "failed", "There is none to test. Give --notify, or --rules with `notify:`."
        )
    usable = []
    for route in routes:
        try:
            open_receiver(route.url, route.secret)
        except PodcourierError as error:
            yield Finding("receiver", "failed", f"{route.origin}: {error}")
        else:
            usable.append(route)
    # All at once, so that those that hang take one deadline between them.
    checks = [
        DaemonThreads().submit(_check, each, send_test, on_accepted) for each in destinations_of(usable)
    ]
    yield from (check.result() for check in checks)
