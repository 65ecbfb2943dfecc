"""Messages as the outbox hands them to a receiver."""

from datetime import UTC, datetime, timedelta
from itertools import count

from podcourier.cloud.notify.message import Message
from podcourier_schemas.times import format_precise_time

NOW = datetime(2026, 3, 9, 14, 30, tzinfo=UTC)
DASHBOARD = "https://fleet.example.com/"
_ids = count(1)


def ago(minutes):
    return None if minutes is None else format_precise_time(NOW - timedelta(minutes=minutes))


def incident(kind="workload-down", node="shop-17", workload="till", started=4, ended=None, **others):
    """`started` and `ended` are minutes before NOW."""
    of_workload = kind != "cloud" and not kind.startswith("node-")
    incident_id = others.get("id") or next(_ids)
    return {
        "id": incident_id,
        "kind": kind,
        "node": None if kind == "cloud" else node,
        "namespace": "default" if of_workload else None,
        "workload": None if kind.startswith("node-") else workload,
        "started_at": ago(started),
        "ended_at": ago(ended),
        "cause": None,
        "offline": False,
        "muted_by": None,
        "notified_at": None,
        "labels": {} if kind == "cloud" else {"kind": "shop", "region": "north"},
        "log": None,
        "url": f"{DASHBOARD}#/incident?id={incident_id}",
    } | others


def crash(workload, at, log, node="shop-17"):
    where = {"node": node, "namespace": "default", "workload": workload, "container": workload}
    return where | {"happened_at": ago(at), "exit_code": 3, "reason": "Error", "log": log}


def message(*incidents, occasion="changes"):
    return Message(f"msg_{next(_ids)}", ago(0), list(incidents), occasion)
