"""What a state folder says of its site, whether or not the agent runs."""

from pathlib import Path

from podcourier.edge.state.database import STATE_FILE, read_state
from podcourier.edge.state.errors import DiskFault, StateDamaged
from podcourier.edge.state.lock import read_notice
from podcourier.edge.state.outbox import Counters, oldest_time, read_counters, read_pods, unconfirmed_uids
from podcourier.errors import PodcourierError
from podcourier_schemas.columns import kubectl_columns
from podcourier_schemas.kubernetes import Json


def _pod(record: Json, confirmed: bool) -> Json:
    names = {"uid": record["UID"], "namespace": record["Namespace"], "name": record["Name"]}
    columns = kubectl_columns(record["Status"], record.get("Pod"))._asdict()
    return names | columns | {"changed_at": record["At"] / 1000, "confirmed": confirmed}


def overview(state_dir: Path) -> Json:
    """Times are Unix seconds."""
    try:
        (state_dir / STATE_FILE).stat()
        with read_state(state_dir) as connection:
            counters, oldest_at = read_counters(connection) or Counters(""), oldest_time(connection)
            records, unconfirmed = read_pods(connection), unconfirmed_uids(connection)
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
            f"The state in {state_dir} is damaged ({damage}). Restart the agent: it sets it aside and starts afresh."
        ) from damage
    running, notice = read_notice(state_dir)
    pods = [
        _pod(record, uid not in unconfirmed and not counters.must_restate) for uid, record in records.items()
    ]
    return {
        "node": notice.get("node"),
        "running": running,
        "link": notice.get("link", "connecting") if running else "offline",
        "link_since": notice.get("since") if running else None,
        **{name: notice.get(name) for name in ("link_error", "source_error", "disk_error")},
        "backlog": counters.held,
        "backlog_bytes": counters.change_bytes,
        "oldest_at": oldest_at,
        "dropped": counters.dropped,
        "pods": sorted(pods, key=lambda pod: (pod["namespace"], pod["name"])),
    }
