"""The signer's use of --db: reading which names report, and writing joined sites' labels and certificates' ends.

It runs in a thread, so a store that is slow or away holds up no answer. The ledger says what the store still
lacks, and is marked only after the commit. Writing twice is harmless, since no label is overwritten.

It never creates or migrates the store. With a mistyped --db, the labels would go to a new one and count as written.
"""

import logging
import threading
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple, Self

from sqlalchemy import select

from podcourier.cloud.ingest.nodes import queries as node_queries
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store.database import Database, read_store
from podcourier.cloud.store.schema.tables import node_rows
from podcourier.enroll.ledger import Ledger
from podcourier.errors import PodcourierError
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)

_RETRY_S = 2.0
_REFRESH_S = 60.0
_WAIT_S = 3.0
_REPORTING = select(node_rows.c.node).where(node_rows.c.state != "unseen")


class Reporting(NamedTuple):
    names: frozenset[str]
    is_current: bool  # If not, the names are those that were read last, or none.


class _Writes(NamedTuple):
    sites: Mapping[str, str]  # By key id.
    labels: Mapping[str, Mapping[str, str]]  # By site.
    ends: Mapping[str, datetime]


class StoreSync:
    """Its thread runs inside a `with` block. A bug in it sets `stop`, or the labels would wait unnoticed."""

    def __init__(self, db: str, stop: threading.Event) -> None:
        self._db, self._database, self._is_checked = db, Database(db), False
        self._fault, self._stop = FaultLog(log), stop
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)
        self._has_crashed = self._is_closed = False
        self._changed = threading.Condition()  # Guards the rest.
        self._writes: _Writes | None = None
        self._ends: Mapping[str, datetime] = {}
        self._written: set[str] = set()
        self._reporting: frozenset[str] = frozenset()
        self._asked = self._answered = 0
        self._is_late = self._has_failed = False

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join(_WAIT_S)
        if self._has_crashed:
            raise PodcourierError(
                "The signer's thread for --db failed, with the error above. Start it again."
            )

    def reporting(self) -> Reporting:
        """The names that have reported. It waits for a slow store only once."""
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
            if not self._is_late:
                self._is_late = not self._changed.wait_for(lambda: self._answered == self._asked, _WAIT_S)
            return Reporting(self._reporting, not (self._is_late or self._has_failed))

    def follow(self, ledger: Ledger) -> None:
        """Have the store brought up to this ledger."""
        sites, labels = {}, {}
        for key_id, key in ledger.keys.items():
            if key.join and not key.join.in_store and not ledger.newest(key).revoked:
                sites[key_id], labels[key.name] = key.name, ledger.invitations[key.join.invitation].labels
        unrevoked = sorted((each.expires, each.name) for each in ledger.issued.values() if not each.revoked)
        with self._changed:
            self._ends = {name: expires for expires, name in unrevoked}
            self._writes = _Writes(sites, labels, self._ends)
            self._changed.notify_all()

    def has_written(self) -> bool:
        with self._changed:
            return bool(self._written)

    def mark(self, ledger: Ledger) -> bool:
        """Note in the ledger which sites the store has been given. Return whether there were any."""
        with self._changed:
            written, self._written = self._written, set()
        for key_id in written & ledger.keys.keys():
            if join := ledger.keys[key_id].join:
                join.in_store = True
        return bool(written)

    def _run(self) -> None:
        try:
            self._keep_up()
        finally:
            self._database.close()
            self._has_crashed = not self._is_closed
            self._stop.set()

    def _keep_up(self) -> None:
        while not self._is_closed:
            try:
                self._step()
            except PodcourierError as error:
                self._fault.report(f"{error} Until it works, boxes still join, and their labels wait.")
                with self._changed:
                    self._answered, self._has_failed = self._asked, True
                    self._changed.notify_all()
                    self._changed.wait_for(self._is_called, _RETRY_S)
            else:
                self._fault.clear("The store works again.")
                with self._changed:
                    if not self._changed.wait_for(lambda: self._writes or self._is_called(), _REFRESH_S):
                        # An older agent, which cannot report its certificate's end, may have appeared.
                        self._writes = _Writes({}, {}, self._ends)

    def _is_called(self) -> bool:
        return self._is_closed or self._asked > self._answered

    def _step(self) -> None:
        if not self._is_checked:
            read_store(self._db).close()
            self._is_checked = True
        with self._changed:
            asked = self._asked
        with self._database.reading() as connection:
            reporting = frozenset(connection.scalars(_REPORTING))
        with self._changed:
            self._reporting, self._answered, writes = reporting, asked, self._writes
            self._is_late = self._has_failed = False
            self._changed.notify_all()
        if writes is None:
            return
        if writes.sites:
            node_queries.enroll_nodes(self._database, writes.labels)
            label_sites(self._database, writes.labels, only_missing=True)
        node_queries.note_certificate_ends(self._database, writes.ends)
        with self._changed:
            self._written.update(writes.sites)
            if self._writes is writes:
                self._writes = None
