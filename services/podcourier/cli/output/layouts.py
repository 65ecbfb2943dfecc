"""The columns of the tables that the commands print."""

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


def plain(*columns: str) -> Layout:
    """Columns that show a row's values as they are."""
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
    """A pod that is only stale counts from its node's last report, or from when it could not be read."""
    if pod["stale"] and not pod["node_stale"]:
        return _age_since(pod["received_at"]) or "<unknown>"
    was_down = pod["health"] == "down" or (pod["cause"] and not pod["ready"])
    return _age_since(pod["ready_since" if was_down else "silent_since"]) or "<unknown>"


def _images(row: Row) -> str | None:
    return ",".join(row["images"] or ()) or None


def _labels(row: Row) -> str | None:
    return ",".join(f"{key}={value}" for key, value in sorted((row["labels"] or {}).items())) or None


def _time_of(column: str) -> Cell:
    return lambda row: row[column] and format_time(row[column])


def _lasted(incident: Row) -> str:
    return age(((incident["ended_at"] or datetime.now(UTC)) - incident["started_at"]).total_seconds())


def _up_pods(workload: Row) -> str | None:
    return None if workload["pods"] is None else f"{workload['up_pods']}/{workload['pods']}"


def _node_state(node: Row) -> object:
    return "online (stale)" if node["stale"] and node["state"] == "online" else node["state"]


def _disk_used(node: Row) -> str | None:
    return None if node["disk_used_pct"] is None else f"{node['disk_used_pct']}%"


def _clock_skew(node: Row) -> str | None:
    skew = node["clock_skew_s"]
    return None if skew is None else f"{'-' if skew <= -1 else '+'}{age(abs(skew))}"


PODS: Layout = {
    **plain("node", "namespace", "name"),
    "READY": _ready,
    "STATUS": lambda pod: _with_stale_mark(pod["status"], pod),
    "RESTARTS": _restarts,
    "AGE": _age_of("created_at"),
    **plain("health"),
}
NOT_READY: Layout = {"SINCE": _not_ready_for, **plain("cause")}
LABELS: Layout = {"LABELS": _labels}
CONTAINERS: Layout = {
    **plain("node", "namespace", "pod", "name", "ready"),
    "STATE": lambda container: _with_stale_mark(container["reason"] or container["state"], container),
    **plain("restarts", "image"),
}
NODES: Layout = {
    "NAME": itemgetter("node"),
    "STATE": _node_state,
    "SINCE": _age_of("state_since"),
    "LAST-SEEN": lambda node: _age_since(node["last_seen"]) or "<never>",
    **plain("pods", "backlog"),
    "VERSION": itemgetter("agent_version"),
    **plain("health", "cause"),
}
WORKLOADS: Layout = {
    **plain("node", "namespace"),
    "NAME": itemgetter("workload"),
    **plain("health"),
    "SINCE": _age_of("since"),
    "UP": _up_pods,
    **plain("expected", "cause"),
}
CRASHES: Layout = {
    "TIME": _time_of("happened_at"),
    **plain("node", "namespace", "workload", "container", "exit_code", "reason", "times", "offline"),
}
INCIDENTS: Layout = {
    **plain("id", "kind", "node", "namespace", "workload"),
    "STARTED": _time_of("started_at"),
    "FOR": _lasted,
    "STATE": lambda incident: "ended" if incident["ended_at"] else "open",
    **plain("muted_by", "cause"),
}
HISTORY: Layout = {
    "TIME": _time_of("happened_at"),
    **plain("node", "namespace", "name", "ready", "status", "restarts"),
    "DELAY": lambda change: age((change["received_at"] - change["happened_at"]).total_seconds()),
}
ROLLOUT: Layout = {
    **plain("node", "state"),
    "SINCE": lambda site: _age_since(site["since"]),
    **plain("detail"),
}
SILENCES: Layout = {
    **plain("id"),
    "SITES": lambda silence: silence["node"] or silence["node_selector"] or "<all>",
    **plain("workload"),
    "SINCE": _time_of("since"),
    "UNTIL": _time_of("until"),
    **plain("planned", "reason"),
}

NARROW = {
    "pods": PODS,
    "containers": CONTAINERS,
    "nodes": NODES,
    "workloads": WORKLOADS,
    "crashes": CRASHES,
    "incidents": INCIDENTS,
}
WIDE: dict[str, Layout] = {
    "pods": {
        "SINCE": _age_of("ready_since"),
        "IP": itemgetter("pod_ip"),
        **plain("kube_node", "workload", "uid"),
        "FORWARD": itemgetter("forward_state"),
        **plain("cause"),
    },
    "containers": {**plain("kind", "exit_code"), "STARTED": _age_of("started_at"), **plain("image_id")},
    "nodes": {
        "DROPPED": itemgetter("history_dropped"),
        "CLOCK-SKEW": _clock_skew,
        "BOOTED": _age_of("booted_at"),
        "DISK": _disk_used,
        "CERTIFICATE-UNTIL": _time_of("certificate_until"),
    },
    "workloads": {"IMAGES": _images},
    "crashes": plain("pod", "image", "uid", "id"),
    "incidents": {"ENDED": _time_of("ended_at"), **plain("offline"), "NOTIFIED": _time_of("notified_at")},
    "history": {"IMAGES": _images, **plain("phase", "workload", "uid", "id", "offline", "cause")},
}


def in_order(layout: Layout) -> Layout:
    """A cause is long, so it goes last."""
    return dict(sorted(layout.items(), key=lambda column: column[0] == "CAUSE"))
