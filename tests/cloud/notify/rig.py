"""The real routing, outbox and senders on a virtual clock, with receivers on loopback."""

import json

from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.notify import routing
from podcourier.cloud.notify.destinations import destinations_of
from podcourier.cloud.notify.sender import Sender
from podcourier.cloud.notify.store_failure.alarm import StoreAlarm
from podcourier.cloud.process.routes import Route
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.queries.selection.selectors import site_selector
from podcourier.cloud.store import bulk
from podcourier.cloud.store.schema.incident_tables import (
    IncidentEventRow,
    IncidentRow,
    incident_event_rows,
    incident_rows,
)
from podcourier_schemas.times import from_milliseconds

DASHBOARD = "https://fleet.example/pods/"
ALERT_AFTER = 120


def route(hook, nodes=None, kinds=(), scheme=""):
    return Route(scheme + hook.url, None, nodes and site_selector(nodes), frozenset(kinds))


def told(hook):
    """Of each accepted message, its incidents: the id for a start, and minus the id for an end."""
    return [
        [-each["id"] if each["ended_at"] else each["id"] for each in message["incidents"]]
        for message in hook.messages
    ]


class Rig:
    def __init__(self, database, *routes):
        self.database, self.now = database, 4_200_000_000.0
        self.restart(*routes)

    def restart(self, *routes):
        """A new process, which remembers nothing."""
        self.stats, self.is_leader, self.store_problem = Stats(), True, None
        self.destinations = destinations_of(routes)
        self.senders = [
            Sender(self.database, each, ALERT_AFTER, self.stats, lambda: self.now)
            for each in self.destinations
        ]
        self.alarm = StoreAlarm(self.database, ALERT_AFTER, DASHBOARD)
        self.attempted_at = []

    def label(self, node, **labels):
        label_sites(self.database, {node: labels})

    def open(self, node="shop-1", kind="workload-down", workload="till", occasion=None, is_told=True, **row):
        started_at = from_milliseconds(round(self.now - ALERT_AFTER) * 1000)
        values = IncidentRow(
            kind, node, node and "default", workload, started_at, None, "exit code 3"
        )._asdict()
        with self.database.writing() as connection:
            [made] = connection.execute(incident_rows.insert().values(values | row)).inserted_primary_key
        if is_told:
            self.event(made, "opened", occasion)
        return made

    def change(self, incident, **values):
        with self.database.writing() as connection:
            connection.execute(incident_rows.update().where(incident_rows.c.id == incident).values(values))

    def end(self, incident, occasion=None, crashes=None):
        self.change(incident, ended_at=from_milliseconds(round(self.now * 1000)))
        self.event(incident, "ended", occasion, crashes)

    def event(self, incident, event, occasion=None, crashes=None):
        row = IncidentEventRow(
            incident, event, round(self.now * 1000), occasion, crashes and json.dumps(crashes)
        )
        with self.database.writing() as connection:
            bulk.insert(connection, incident_event_rows, [row])

    def run(self, seconds=20):
        until = self.now + seconds
        self.stats.problems["store"] = self.store_problem
        if self.is_leader:
            routing.prune(self.database, self.now)
            routing.catch_up(self.database, self.destinations, DASHBOARD, self.now)
        while True:
            self.alarm.step(self.store_problem, self.destinations, self.now)
            if self.is_leader:
                while routing.route_events(self.database, self.destinations, DASHBOARD, self.now):
                    pass
            wait_s = min((self._step(each) for each in self.senders), default=30)
            if self.now >= until:
                return
            self.now = min(self.now + max(wait_s, 0.01), until)

    def _step(self, sender):
        counts = self.stats.receivers[sender.destination.receiver.name]
        for _ in range(100):
            before = counts.sent + counts.failed_attempts
            wait_s = sender.step(self.is_leader, self.alarm.to_send)
            assert sender.store_error is None
            self.attempted_at += [self.now] * (counts.sent + counts.failed_attempts - before)
            if wait_s:
                return wait_s
        raise AssertionError("the sender never waits")

    def problem(self, index=0):
        return self.stats.problems.get(self.destinations[index].part)
