"""Reads a site's health and pods from its state folder, whether or not the agent runs."""

import sqlite3
from pathlib import Path

from podcourier.edge.health import EdgeHealth
from podcourier.edge.state.database import STATE_FILE, read_state
from podcourier.edge.state.errors import DiskFault, StateDamaged
from podcourier.edge.state.lock import read_lock_file
from podcourier.edge.state.outbox import Counters, oldest_time, read_counters, read_pods, unconfirmed_uids
from podcourier.errors import PodcourierError
from podcourier_schemas.columns import kubectl_columns
from podcourier_schemas.kubernetes import Json


def _pod(record: Json, confirmed: bool) -> Json:
    names = {"uid": record["UID"], "namespace": record["Namespace"], "name": record["Name"]}
    columns = kubectl_columns(record["Status"], record.get("Pod"))._asdict()
    return names | columns | {"changed_at": record["At"] / 1000, "confirmed": confirmed}


def read_health(state_dir: Path, connection: sqlite3.Connection, pods: int) -> EdgeHealth:
    counters = read_counters(connection) or Counters("")
    health = EdgeHealth.from_lock_file(*read_lock_file(state_dir))
    return health.with_outbox(counters, pods, oldest_time(connection))


def overview(state_dir: Path) -> Json:
    """What `status -o json` prints. Times are Unix seconds."""
    try:
        (state_dir / STATE_FILE).stat()
        with read_state(state_dir) as connection:
            records, unconfirmed = read_pods(connection), unconfirmed_uids(connection)
            health = read_health(state_dir, connection, len(records))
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
    pods = [_pod(record, uid not in unconfirmed and not health.resync_due) for uid, record in records.items()]
    return {
        "node": health.node,
        "running": health.running,
        "link": health.link,
        "link_since": health.since,
        **{key: getattr(health, key) for key in ("link_error", "stuck_error", "source_error", "disk_error")},
        **{key: getattr(health, key) for key in ("backlog", "backlog_bytes", "oldest_at", "dropped")},
        "pods": sorted(pods, key=lambda pod: (pod["namespace"], pod["name"])),
    }
