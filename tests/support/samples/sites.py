"""Made-up pods, and a way to put them in a store through the real ingest."""

import time

from sqlalchemy import text

from podcourier.cloud.assess.assessor import Assessor
from podcourier.cloud.assess.backfill import Backfill
from podcourier.cloud.assess.rules import Rules
from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier_schemas import decode, encode

MINUTE, HOUR, DAY, YEAR = 60, 3600, 86_400, 365 * 86_400


def pod(name, *, uid=None, namespace="default", waiting=None, restarts=0, image="shop/pos:1", labels=None):
    """A Kubernetes Pod with one container, which runs unless it is `waiting` for a reason."""
    state = (
        {"waiting": {"reason": waiting}} if waiting else {"running": {"startedAt": "2026-01-01T00:00:00Z"}}
    )
    container = {"name": "app", "image": image, "imageID": "", "ready": not waiting, "state": state}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": uid or f"uid-{name}",
            "labels": labels or {},
        },
        "spec": {"containers": [{"name": "app", "image": image}]},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": str(not waiting)}],
            "containerStatuses": [container | {"restartCount": restarts}],
        },
    }


def record(name, *, at=None, **details):
    """The record of `pod(name, **details)`; `at` is in Unix seconds."""
    whole = pod(name, **details)
    metadata = whole["metadata"]
    return {
        "UID": metadata["uid"],
        "Name": name,
        "Namespace": metadata["namespace"],
        "Status": whole["status"],
        "Pod": {"metadata": {"labels": metadata["labels"]}, "spec": whole["spec"]},
    } | ({} if at is None else {"At": round(at * 1000)})


def removal(name, **details):
    names = {key: value for key, value in record(name, **details).items() if key not in ("Status", "Pod")}
    return names | {"Removed": True}


def rows(database, query, **parameters):
    with database.reading() as connection:
        return [tuple(row) for row in connection.execute(text(query), parameters)]


def assess(database, now=None, rules=None, **options):
    """Run the assessor until it has caught up. `now` is in Unix seconds."""
    assessor, backfill = Assessor(database, **options), Backfill(database, **options)
    while backfill.step():
        pass
    while assessor.step(rules or Rules(), time.time() if now is None else now):
        pass
    assert assessor.problem is None, assessor.problem


class FakeSite:
    """Speaks the protocol straight to ingest, with no broker. `now` is in Unix seconds."""

    def __init__(self, database, node, heartbeat=3600):
        self.node, self.stream, self.seq, self.heartbeat = node, "s1", 0, heartbeat
        self._ingest = Ingest(database)
        self.commits = ()  # Those of the last report, as the consumer would announce them.

    def send(self, report, now=None):
        """Return the ack, if there is one."""
        arrival = DecodedMessage.of(self.node, encode(report))
        outcome = self._ingest.store([arrival], time.time() if now is None else now)
        self.commits = outcome.commits
        return decode(outcome.acks[0][1]) if outcome.acks else None

    def report(self, *records, now=None, **node_info):
        report = {"stream": self.stream, "after": self.seq, "conn": "c1", "records": list(records)}
        ack = self.send(report | {"node": {"heartbeat": self.heartbeat} | node_info}, now)
        self.seq = ack["seq"]
        return ack

    def report_live(self):
        """Say that every pod has been named."""
        self.send({"stream": self.stream, "after": self.seq, "conn": "c1", "live": True})

    def bye(self, now=None):
        self.send({"stream": self.stream, "after": self.seq, "conn": "c1", "bye": True}, now)
