"""How long a quiet site waits for its acks while another site floods the cloud."""

import statistics
import time
import zlib
from collections.abc import Iterator

from benchmarks.support.environment import Environment
from benchmarks.support.figures import Figure, at_most
from benchmarks.support.fleet import connect_fleet
from podcourier_schemas import encode
from podcourier_schemas.limits import MIB, REPORT_RECORDS
from tests.support.network.flood import flooding_at, largest_report

_FLOOD_S = 12
_ASK_EVERY_S = 0.1


def _floods() -> dict[str, tuple[int, list[bytes]]]:
    """Each one's messages a second, and the messages."""
    heartbeat = {"stream": "s", "after": 0, "conn": "5d41402a", "n": 1, "live": True}
    new_reports = [largest_report(n * REPORT_RECORDS) for n in range(2 * _FLOOD_S)]
    return {
        "heartbeats": (49_000, [encode(heartbeat, "msgpack")]),
        "messages of junk": (49_000, [b"junk"]),
        "compression bombs": (1000, [zlib.compress(bytes(17 * MIB))]),
        "copies of a report of 25,000 records": (20, [largest_report()]),
        "new reports of 25,000 records": (2, new_reports),
    }


def _waits(env: Environment, per_second: int, payloads: list[bytes]) -> tuple[list[float], float]:
    """The quiet site's waits, and the messages a second that the broker took of the flood."""
    with env.broker() as broker, env.database("SQLite") as db, env.cloud(broker, db):
        with (
            connect_fleet(broker.url, ["quiet"]) as fleet,
            flooding_at(per_second, broker.port, "noisy", payloads) as sent,
        ):
            waits, started = [], time.monotonic()
            while (seconds := time.monotonic() - started) < env.scaled(_FLOOD_S):
                fleet.idle(_ASK_EVERY_S)
                waits.append(fleet.heartbeat_all())
        return waits, sent[0] / seconds


def measure(env: Environment) -> Iterator[Figure]:
    for name, (per_second, payloads) in _floods().items():
        waits, sent = _waits(env, per_second, payloads)
        yield Figure(name, f"{sent:,.0f}/s", "sent")
        yield Figure(name, f"{statistics.median(waits):.2f} s", "median")
        yield at_most(name, max(waits), 3, "{:.2f} s", "longest")
