"""Sites on a virtual clock, with the real ingest, assessor and tracker. Times are seconds into the story."""

import json
from collections import namedtuple

from sqlalchemy import select, text

from podcourier.cloud.assess.assessor import Assessor
from podcourier.cloud.assess.incidents.tracker import Tracker
from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store import bulk
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.schema import tables
from podcourier.cloud.store.schema.incident_tables import (
    SilenceRow,
    incident_rows,
    silence_rows,
)
from podcourier_schemas import decode, encode
from tests.cloud.assess.shop import START, exited, up

WAIT = 120
Told = namedtuple("Told", "at event kind subject occasion")
_ALWAYS = {"policy": "Always"}
_EVENTS = text("""SELECT e.*, i.kind, i.node, i.workload FROM incident_event_rows e
    JOIN incident_rows i ON i.id = e.incident_id WHERE e.id > :after ORDER BY e.id""")


def _ms(at):
    return round((START + at) * 1000)


def _seconds(instant):
    return instant and round(instant.timestamp() - START)


class Site:
    """It keeps its records until they are acknowledged. Its pods have one container, which should keep running."""

    def __init__(self, fleet, name):
        self._fleet, self.name = fleet, name
        self.has_link, self.info, self.records_per_report = True, {}, 1000
        self.outbox, self.seq, self.heartbeat_at = [], 0, 0
        self._conn, self._runs = 1, {}

    def record(self, *records):
        self.outbox += records

    def start(self, name, **details):
        """After a crash, this is a restart."""
        _, restarts, last_exit = self._runs.get(name, (0, -1, None))
        now = self._fleet.now
        self._runs[name] = now, restarts + 1, last_exit
        self.record(up(name, now, now, last_exit, restarts=restarts + 1, **_ALWAYS | details))

    def crash(self, name, code=1, **details):
        (started, restarts, _), now = self._runs[name], self._fleet.now
        self._runs[name] = started, restarts, (code, started, now)
        self.record(exited(name, now, code, started, restarts=restarts, **_ALWAYS | details))

    def set_ready(self, name, ready, **details):
        started, restarts, last_exit = self._runs[name]
        self.record(
            up(name, self._fleet.now, started, last_exit, ready, restarts=restarts, **_ALWAYS | details)
        )

    def say(self, **info):
        self.info, self.heartbeat_at = info, 0

    def cut(self):
        self.has_link = False

    def reconnect(self):
        self.has_link, self.heartbeat_at, self._conn = True, 0, self._conn + 1

    def message(self):
        now, heartbeat = self._fleet.now, self.info.get("heartbeat", self._fleet.heartbeat)
        if not self.has_link or not (self.outbox or now >= self.heartbeat_at):
            return None
        self.heartbeat_at, records = now + heartbeat, self.outbox[: self.records_per_report]
        info = {"heartbeat": heartbeat, "clock": _ms(now), "backlog": len(self.outbox) - len(records)}
        info |= self.info
        report = {"stream": "s", "after": self.seq, "conn": self._conn, "records": records}
        return DecodedMessage.of(self.name, encode(report | {"node": info, "live": not info["backlog"]}))

    def acknowledge(self, ack):
        del self.outbox[: ack["seq"] - self.seq]
        self.seq = ack["seq"]


class Fleet:
    """The tracker searches the store only as it starts, so all else reaches it by announcement or falls due."""

    def __init__(self, database, rules="", heartbeat=30, now=0):
        self.database, self.rules, self.heartbeat, self.now = database, parse_rules(rules), heartbeat, now
        self.sites, self.problems, self.told = {}, {"broker": None}, []
        self.tracks, self.after_step, self.crashes_told = True, lambda: None, []
        self._ingest, self._last_event = Ingest(database), 0
        self.restart_cloud()

    @property
    def wall(self):
        return START + self.now

    def restart_cloud(self):
        self._changes, self._listening_since = Changes(), self.now
        self._assessor = Assessor(self.database, self._changes)
        self.tracker = Tracker(self.database, WAIT, self.wall)
        self._listening = self._changes.listening(self.tracker.wake)
        self._listening.__enter__()
        self.tracker.search(self.wall)

    def add(self, name="shop", pods=("till",), **labels):
        self.sites[name] = site = Site(self, name)
        for pod in pods:
            site.start(pod)
        if labels:
            with self.database.writing() as connection:
                bulk.insert(
                    connection, tables.site_label_rows, [tables.SiteLabelRow(name, json.dumps(labels))]
                )
        return site

    def set_rules(self, rules):
        self.rules = parse_rules(rules)

    def silence(self, seconds, node=None, workload=None):
        row = SilenceRow(node, None, workload, None, False, _ms(self.now), _ms(self.now + seconds))
        with self.database.writing() as connection:
            bulk.insert(connection, silence_rows, [row])

    def run(self, seconds, step=10):
        """What is recorded between two runs is sent at the start of the second."""
        end = self.now + seconds
        while self.now < end:
            self._step()
            self.now = min(self.now + step, end)

    def _step(self):
        wall = self.wall
        if self.problems["broker"]:
            self._listening_since = self.now
        else:
            messages = [message for site in self.sites.values() if (message := site.message())]
            stored = self._ingest.store(messages, wall)
            for name, ack in stored.acks:
                self.sites[name].acknowledge(decode(ack))
            expired = self._ingest.expire(START + self._listening_since, wall, wall)
            self._changes.announce(stored.commits + expired.commits)
        while self._assessor.step(self.rules, wall):
            pass
        if self.tracks:
            self.tracker.tick([self.problems], wall)
            while self.tracker.has_work:
                self.tracker.work(wall)
        assert (self._assessor.problem, self.tracker.problem) == (None, None)
        self._note_events()
        self.after_step()

    def _note_events(self):
        with self.database.reading() as connection:
            for row in connection.execute(_EVENTS, {"after": self._last_event}):
                self._last_event = row.id
                self.told.append(Told(self.now, row.event, row.kind, row.workload or row.node, row.occasion))
                self.crashes_told.append(json.loads(row.crashes_json or "null"))

    def incidents(self, *columns):
        """Each one's kind, start and end, and then `columns`."""
        with self.database.reading() as connection:
            found = connection.execute(select(incident_rows).order_by("started_at", "id")).all()
        return [
            (
                row.kind,
                _seconds(row.started_at),
                _seconds(row.ended_at),
                *(getattr(row, each) for each in columns),
            )
            for row in found
        ]
