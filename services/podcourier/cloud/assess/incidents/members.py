"""Each process of a group shares its parts' problems, since only one of them opens incidents."""

import secrets
import threading
from contextlib import suppress
from datetime import timedelta

import orjson
from sqlalchemy import select

from podcourier.cloud.assess.incidents.decide.cloud import Problems
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.queries.staleness import store_time
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.errors import StoreError
from podcourier.cloud.store.schema.incident_tables import member_rows
from podcourier.text.terminal import printable

_LOOK_EVERY_S = 0.5
_LOOKS_PER_WRITE = 6
_VALID_FOR = timedelta(seconds=10)

_row = member_rows.c


def problems_of(stats: Stats) -> Problems:
    """A problem may quote a file's name or a server's reply, with characters that the store refuses."""
    return {part: text and printable(text) for part, text in (stats.problems | stats.warnings).items()}


class Members:
    def __init__(self, database: Database, stats: Stats) -> None:
        self._database, self._stats, self._name = database, stats, secrets.token_hex(8)

    def others(self) -> list[Problems]:
        with self._database.reading() as connection:
            is_alive = _row.valid_until > store_time(connection)
            query = select(_row.problems_json).where(is_alive, _row.member != self._name)
            return [orjson.loads(each) for each in connection.scalars(query.order_by(_row.member))]

    def share(self, problems: Problems) -> None:
        with self._database.writing() as connection:
            now = store_time(connection)
            connection.execute(
                member_rows.delete().where((_row.member == self._name) | (_row.valid_until < now))
            )
            row = {"member": self._name, "valid_until": now + _VALID_FOR}
            connection.execute(member_rows.insert(), row | {"problems_json": orjson.dumps(problems).decode()})

    def keep_sharing(self, stop: threading.Event) -> None:
        shared, looks = None, 0
        while not stop.wait(_LOOK_EVERY_S):
            problems, looks = problems_of(self._stats), looks + 1
            if problems != shared or looks >= _LOOKS_PER_WRITE:
                with suppress(StoreError):  # The store's own check reports it.
                    self.share(problems)
                    shared, looks = problems, 0
