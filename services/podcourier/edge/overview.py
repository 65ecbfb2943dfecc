"""Reads a site's health and pods from its state folder, whether or not the agent runs."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from podcourier.edge.health import EdgeHealth
from podcourier.edge.state.counters import Counters, read_counters
from podcourier.edge.state.database import STATE_FILE, in_memory, read_state
from podcourier.edge.state.errors import DiskFault, StateDamaged
from podcourier.edge.state.lock import read_lock_file
from podcourier.edge.state.logs.queue import WaitingLog, newest_logs
from podcourier.edge.state.outbox import oldest_time, read_pods, unconfirmed_uids
from podcourier.edge.state.unsaved import FileState, Unsaved
from podcourier.errors import PodcourierError
from podcourier_schemas.columns import kubectl_columns
from podcourier_schemas.crash_logs import no_log
from podcourier_schemas.health import PodHealth
from podcourier_schemas.health.siblings import site_health
from podcourier_schemas.kubernetes import Json

_LOGS_OF_EACH, _MOST_LOGS = 10, 500


class _State(NamedTuple):
    health: EdgeHealth
    records: dict[str, Json]  # Each pod's last.
    unconfirmed: set[str]  # The pods whose last record is not acknowledged.
    logs_held: int
    logs: list[WaitingLog]


def _log(log: Json) -> Json:
    return {
        **{key.lower(): log[key] for key in ("UID", "Namespace", "Name", "Container")},
        "kind": "crash" if "Run" in log else "health-check",
        "read_at": log["At"] / 1000,
        "log": log["Text"] if "Text" in log else no_log(log["Missing"]),
    }


def _pod(record: Json, judged: PodHealth, confirmed: bool) -> Json:
    names = {"uid": record["UID"], "namespace": record["Namespace"], "name": record["Name"]}
    columns = kubectl_columns(record["Status"], record.get("Pod"))._asdict()
    columns |= {"health": judged.health, "cause": judged.cause}
    return names | columns | {"changed_at": record["At"] / 1000, "confirmed": confirmed}


def read_health(state_dir: Path, connection: sqlite3.Connection, pods: int) -> EdgeHealth:
    file, (running, lock_content) = FileState.read(connection), read_lock_file(state_dir)
    health = EdgeHealth.from_lock_file(running, lock_content)
    health = health.with_outbox(file.counters or Counters(""), pods, oldest_time(connection))
    if (unsaved := Unsaved.of(lock_content, file)) is None:
        return health
    if running:
        return replace(health, unsaved=unsaved, backlog=unsaved.backlog, dropped=unsaved.dropped)
    return replace(health, dropped=unsaved.dropped + unsaved.at_risk)


def _read(state_dir: Path) -> _State:
    def read(connection: sqlite3.Connection) -> _State:
        records, counters = read_pods(connection), read_counters(connection) or Counters("")
        health = read_health(state_dir, connection, len(records))
        logs = newest_logs(connection, _LOGS_OF_EACH, _MOST_LOGS)
        return _State(health, records, unconfirmed_uids(connection), counters.logs_held, logs)

    try:
        (state_dir / STATE_FILE).stat()
        with read_state(state_dir) as connection:
            return read(connection)
    except (FileNotFoundError, DiskFault):
        if not read_lock_file(state_dir)[1].get("disk_error"):
            raise
    # The disk is too full for the agent to create the file, or for a reader to open it.
    exists = (state_dir / STATE_FILE).exists()
    with read_state(state_dir, without_locks=True) if exists else closing(in_memory()) as connection:
        return read(connection)


def overview(state_dir: Path) -> Json:
    """What `status -o json` prints. Times are Unix seconds."""
    try:
        health, records, unconfirmed, logs_held, logs = _read(state_dir)
    except (FileNotFoundError, NotADirectoryError):
        raise PodcourierError(
            f"There is no edge state in {state_dir}. Give the agent's --state-dir."
        ) from None
    except (OSError, DiskFault) as error:
        raise PodcourierError(
            f"Cannot read the state in {state_dir}: {error.__cause__ or error}. Run this as the agent's user."
        ) from error
    except StateDamaged as damage:
        raise PodcourierError(
            f"The state in {state_dir} is damaged ({damage}). "
            "Restart the agent: it sets the file aside and starts a new one."
        ) from damage
    may_be_outdated = health.resync_due or health.disk_error
    judged = site_health(health.node or "", records.values())
    pods = [
        _pod(record, judged[uid], uid not in unconfirmed and not may_be_outdated)
        for uid, record in records.items()
    ]
    return {
        "node": health.node,
        "running": health.running,
        "link": health.link,
        "link_since": health.since,
        **{key: getattr(health, key) for key in ("link_error", "stuck_error", "source_error", "disk_error")},
        "renewal_error": health.renewal_error,
        **{key: getattr(health, key) for key in ("backlog", "backlog_bytes", "oldest_at", "dropped")},
        "unsaved": health.unsaved.at_risk if health.unsaved else 0,
        "pods": sorted(pods, key=lambda pod: (pod["namespace"], pod["name"])),
        "logs_waiting": logs_held,
        "logs": [_log(each.log) for each in logs],
    }
