"""The columns of the tables that `get` and `history` print."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from podcourier.cli.output.tables import age
from podcourier_schemas.columns import init_and_app_statuses
from podcourier_schemas.times import format_time, parse_time

Row = Mapping[str, Any]
Cell = Callable[[Row], object]
Layout = dict[str, Cell]


def _columns(*columns: str) -> Layout:
    return {column.upper().replace("_", "-"): itemgetter(column) for column in columns}


def _age_since(instant: datetime | None) -> str | None:
    return None if instant is None else age((datetime.now(UTC) - instant).total_seconds())


def _age_of(column: str) -> Cell:
    return lambda row: _age_since(row[column]) or "<unknown>"


def _with_stale_mark(word: str | None, row: Row) -> str | None:
    if not row["stale"]:
        return word
    silence = _age_since(row["silent_since"])
    return f"{word} (stale {silence})" if silence else f"{word} (stale)"


def _ready(pod: Row) -> str | None:
    return None if pod["total_containers"] is None else f"{pod['ready_containers']}/{pod['total_containers']}"


def _restarts(pod: Row) -> object:
    containers = init_and_app_statuses(pod["status_json"] or {})
    exits = [(container.get("lastState") or {}).get("terminated") or {} for container in containers]
    last = max(filter(None, (parse_time(exit.get("finishedAt") or "") for exit in exits)), default=None)
    return f"{pod['restarts']} ({_age_since(last)} ago)" if last else pod["restarts"]


def _not_ready_for(pod: Row) -> str:
    """A pod that is only stale counts from its node's last report."""
    return _age_since(pod["ready_since" if pod["not_ready"] else "silent_since"]) or "<unknown>"


def _images(change: Row) -> str | None:
    containers = (change["status_json"] or {}).get("containerStatuses") or ()
    return ",".join(filter(None, (container.get("image") for container in containers))) or None


def _labels(pod: Row) -> str | None:
    return ",".join(f"{key}={value}" for key, value in sorted((pod["labels"] or {}).items())) or None


def _node_state(node: Row) -> object:
    return "online (stale)" if node["stale"] and node["state"] == "online" else node["state"]


def _clock_skew(node: Row) -> str | None:
    skew = node["clock_skew_s"]
    return None if skew is None else f"{'-' if skew <= -1 else '+'}{age(abs(skew))}"


PODS: Layout = {
    **_columns("node", "namespace", "name"),
    "READY": _ready,
    "STATUS": lambda pod: _with_stale_mark(pod["status"], pod),
    "RESTARTS": _restarts,
    "AGE": _age_of("created_at"),
}
NOT_READY_SINCE: Layout = {"SINCE": _not_ready_for}
LABELS: Layout = {"LABELS": _labels}
CONTAINERS: Layout = {
    **_columns("node", "namespace", "pod", "name", "ready"),
    "STATE": lambda container: _with_stale_mark(container["reason"] or container["state"], container),
    **_columns("restarts", "image"),
}
NODES: Layout = {
    "NAME": itemgetter("node"),
    "STATE": _node_state,
    "SINCE": _age_of("state_since"),
    "LAST-SEEN": lambda node: _age_since(node["last_seen"]) or "<never>",
    **_columns("pods", "backlog"),
    "VERSION": itemgetter("agent_version"),
    **_columns("source_error"),
}
HISTORY: Layout = {
    "TIME": lambda change: format_time(change["observed_at"]),
    **_columns("node", "namespace", "name", "ready", "status", "restarts"),
    "DELAY": lambda change: age((change["received_at"] - change["observed_at"]).total_seconds()),
}

NARROW = {"pods": PODS, "containers": CONTAINERS, "nodes": NODES}
WIDE: dict[str, Layout] = {
    "pods": {
        "SINCE": _age_of("ready_since"),
        "IP": itemgetter("pod_ip"),
        **_columns("kube_node", "workload", "uid"),
        "FORWARD": itemgetter("forward_state"),
    },
    "containers": {**_columns("kind", "exit_code"), "STARTED": _age_of("started_at"), **_columns("image_id")},
    "nodes": {"DROPPED": itemgetter("history_dropped"), "CLOCK-SKEW": _clock_skew},
    "history": {"IMAGES": _images, **_columns("phase", "workload", "uid", "id")},
}
