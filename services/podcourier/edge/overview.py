"""Reads a site's health and pods from its state folder, whether or not the agent runs."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from podcourier.edge.health import EdgeHealth
from podcourier.edge.state.database import STATE_FILE, in_memory, read_state
from podcourier.edge.state.errors import DiskFault, StateDamaged
from podcourier.edge.state.lock import read_lock_file
from podcourier.edge.state.outbox import Counters, oldest_time, read_pods, unconfirmed_uids
from podcourier.edge.state.unsaved import FileState, Unsaved
from podcourier.errors import PodcourierError
from podcourier_schemas.columns import kubectl_columns
from podcourier_schemas.health import PodHealth
from podcourier_schemas.health.siblings import site_health
from podcourier_schemas.kubernetes import Json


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


def _read(state_dir: Path) -> tuple[EdgeHealth, dict[str, Json], set[str]]:
    """The site's health, each pod's last record, and the pods whose last record is not acknowledged."""

    def read(connection: sqlite3.Connection) -> tuple[EdgeHealth, dict[str, Json], set[str]]:
        records = read_pods(connection)
        return read_health(state_dir, connection, len(records)), records, unconfirmed_uids(connection)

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
        health, records, unconfirmed = _read(state_dir)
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
        **{key: getattr(health, key) for key in ("backlog", "backlog_bytes", "oldest_at", "dropped")},
        "unsaved": health.unsaved.at_risk if health.unsaved else 0,
        "pods": sorted(pods, key=lambda pod: (pod["namespace"], pod["name"])),
    }
