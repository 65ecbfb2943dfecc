"""How the consumers of a group tell each other of their commits, through Postgres."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from sqlalchemy import ARRAY, Connection, Text, func, literal, select

_CHANNEL = "podcourier_changes"
_NODES_IN_ONE = 28  # A payload is under 8,000 bytes, and a node with its version under 280.


def send(connection: Connection, versions: Mapping[str, int]) -> None:
    """Listeners hear it when the transaction commits."""
    pairs = list(versions.items())
    payloads = [
        orjson.dumps(pairs[at : at + _NODES_IN_ONE]).decode() for at in range(0, len(pairs), _NODES_IN_ONE)
    ]
    if payloads:
        connection.execute(select(func.pg_notify(_CHANNEL, func.unnest(literal(payloads, ARRAY(Text))))))


def listen(connection: Connection) -> None:
    connection.exec_driver_sql(f"LISTEN {_CHANNEL}")
    connection.commit()


def received(connection: Connection, seconds: float) -> Iterator[dict[str, int]]:
    driver: Any = connection.connection.driver_connection
    for notice in driver.notifies(timeout=seconds):
        yield dict(orjson.loads(notice.payload))
