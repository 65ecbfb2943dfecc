"""A site that tells a story to the real ingest, and what the assessor then says. Times are seconds into the story."""

import json
import time

from sqlalchemy import select

from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.store import bulk
from podcourier.cloud.store.schema import tables
from podcourier.cloud.store.schema.views import crashes, workload_history, workloads
from tests.support.samples.sites import DAY, FakeSite, assess, rows
from tests.support.samples.times import stamp, terminated

# Midnight UTC. The views take the database's clock, so a story must end within three heartbeats of the present.
START = (time.time() // DAY - 1) * DAY
UNIT = {"PODMAN_SYSTEMD_UNIT": "meter.service"}


def _text(at):
    return stamp(START + at)


def _seconds(instant):
    return instant and round(instant.timestamp() - START, 3)


def _record(
    name, at, phase, container, *, namespace="default", owner=None, created=0, started=None, **details
):
    metadata = {"labels": details.get("labels", {}), "creationTimestamp": _text(created)}
    if owner:
        metadata["ownerReferences"] = [dict(zip(("kind", "name"), owner.split("/"), strict=True))]
    if details.get("deleting"):
        metadata["deletionTimestamp"] = _text(at)
    image = details.get("image", "shop/till:1")
    container |= {"name": "app", "image": image, "restartCount": details.get("restarts", 0)}
    spec = {"containers": [{"name": "app", "image": image}], "restartPolicy": details.get("policy", "Never")}
    ready = [{"type": "Ready", "status": str(container["ready"])}]
    return {
        "UID": details.get("uid", f"{namespace}-{name}"),
        "Name": name,
        "Namespace": namespace,
        "At": round((START + at) * 1000),
        "Pod": {"metadata": metadata, "spec": spec},
        "Status": {"phase": phase, "conditions": ready, "containerStatuses": [container]},
    }


def _exit(code, started, at):
    return terminated(code, START + started, START + at)


def up(name, at, started=0, last_exit=None, ready=True, **details):
    """`last_exit` is the code, start and end of the run before."""
    container = {"ready": ready, "state": {"running": {"startedAt": _text(started)}}}
    container |= {"lastState": _exit(*last_exit)} if last_exit else {}
    return _record(name, at, "Running", container, **details)


def exited(name, at, code, started=0, **details):
    container = {"ready": False, "state": _exit(code, started, at)}
    return _record(name, at, "Failed" if code else "Succeeded", container, **details)


def removed(name, at, **details):
    return {key: value for key, value in up(name, at, **details).items() if key not in ("Status", "Pod")} | {
        "Removed": True
    }


def time_of(record):
    return record["At"] / 1000 - START


class Shop:
    def __init__(self, database, node="shop", rules="", **options):
        self.database, self.node, self.rules, self._options = database, node, rules, options
        self.site = FakeSite(database, node, heartbeat=DAY)

    def assess(self, at):
        assess(self.database, START + at, parse_rules(self.rules), **self._options)

    def send(self, at, *records, **node_info):
        self.site.report(*records, now=START + at, clock=round((START + at) * 1000), **node_info)

    def live(self, *records):
        """Each arrives when it happens, and is judged at once."""
        for record in records:
            self.send(time_of(record), record)
            self.assess(time_of(record))

    def falls_silent(self, at):
        self.send(at)
        self.site.bye(START + at)
        self.assess(at + 5)

    def was_away(self, kind, since, until):
        """Store a downtime, as the next report of an edge that lists its runs would."""
        row = tables.DowntimeRow(self.node, kind, *(round((START + at) * 1000) for at in (since, until)))
        with self.database.writing() as connection:
            bulk.insert(connection, tables.downtime_rows, [row])

    def _rows(self, view, *order):
        with self.database.reading() as connection:
            return connection.execute(select(view).where(view.c.node == self.node).order_by(*order)).all()

    def workloads(self, *columns):
        """By name, the health, or else `columns`."""
        found = {
            row.workload: row._asdict() | {"since": _seconds(row.since)} for row in self._rows(workloads)
        }
        return {name: tuple(row[each] for each in columns) or row["health"] for name, row in found.items()}

    def stretches(self, workload=None, *columns):
        return [
            (row.health, _seconds(row.since), _seconds(row.until), *(getattr(row, each) for each in columns))
            for row in self._rows(workload_history, "workload", "since", "namespace")
            if workload in (None, row.workload)
        ]

    def crashes(self):
        found = self._rows(crashes, "happened_at", "uid")
        return [(row.workload, _seconds(row.happened_at), row.exit_code, row.times) for row in found]

    def pods(self):
        return dict(rows(self.database, "SELECT name, health FROM pods WHERE node = :node", node=self.node))

    def health(self):
        return rows(self.database, "SELECT health FROM nodes WHERE node = :node", node=self.node)[0][0]

    def label(self, **labels):
        with self.database.writing() as connection:
            row = tables.SiteLabelRow(self.node, json.dumps(labels))
            bulk.insert(connection, tables.site_label_rows, [row], if_exists="update")
            connection.execute(tables.node_rows.update().values(version=tables.node_rows.c.version + 1))
