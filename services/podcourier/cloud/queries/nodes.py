"""Nodes, the worst first, and the fleet's totals."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, get_args

from sqlalchemy import Connection, and_, func, select

from podcourier.cloud.queries.clocks import on_cloud_clock
from podcourier.cloud.queries.pods import NOT_READY
from podcourier.cloud.queries.questions import AnyRow, NotFound, Paged, Question, Words
from podcourier.cloud.store import views
from podcourier.cloud.store.tables import node_history_rows, node_rows, pod_rows
from podcourier_schemas.kubernetes import Json

Health = Literal["conflict", "offline", "overdue", "source-failing", "degraded", "unseen", "healthy"]
_WORST_FIRST = get_args(Health)
_FRESH = ("degraded", "healthy")
_SILENT = ("offline", "overdue")
_MAP_CELLS = 1200
_LINK_WINDOW = timedelta(days=7)
_LINK_SPELLS = 500
_REJECTS = 10


class Node(NamedTuple):
    node: str
    state: str
    state_since: datetime
    last_seen: datetime | None
    pods: int
    backlog: int
    history_dropped: int
    source_error: str | None
    clock_skew_s: float | None
    agent_version: str | None
    heartbeat_s: float
    reason: str | None
    not_ready: int
    health: Health
    stale: bool


def _health(row: AnyRow, not_ready: int, now: datetime) -> Health:
    if row.state != "online":
        state: Health = row.state
        return state
    if row.overdue_at is not None and row.overdue_at < now:
        return "overdue"
    if row.source_error is not None:
        return "source-failing"
    return "degraded" if not_ready else "healthy"


def _urgency(node: Node) -> tuple[int, float, str]:
    """Among silent nodes the latest outage is the news; among the others, the most pods down."""
    weight = (node.last_seen or node.state_since).timestamp() if node.health in _SILENT else node.not_ready
    return _WORST_FIRST.index(node.health), -weight, node.node


def read_nodes(connection: Connection, now: datetime, only: str | None = None) -> list[Node]:
    counts = select(pod_rows.c.node, func.count().label("pods")).where(NOT_READY).group_by(pod_rows.c.node)
    public = [node_rows.c[name] for name in (*views.nodes.c.keys(), "heartbeat_s")]
    query = select(*public, node_history_rows.c.reason, node_rows.c.overdue_at).outerjoin_from(
        node_rows,
        node_history_rows,
        and_(node_history_rows.c.node == node_rows.c.node, node_history_rows.c.until.is_(None)),
    )
    if only is not None:
        counts, query = counts.where(pod_rows.c.node == only), query.where(node_rows.c.node == only)
    not_ready = {row.node: row.pods for row in connection.execute(counts)}
    nodes = []
    for row in connection.execute(query):
        down = not_ready.get(row.node, 0)
        health = _health(row, down, now)
        nodes.append(Node._make((*row[:-1], down, health, health not in _FRESH)))
    return sorted(nodes, key=_urgency)


def pod_totals(nodes: list[Node]) -> dict[str, int]:
    """Each pod counts once: a stale one is neither `ok` nor `not_ready`, since nobody knows."""
    fresh = [node for node in nodes if not node.stale]
    return {
        "ok": sum(node.pods - node.not_ready for node in fresh),
        "not_ready": sum(node.not_ready for node in fresh),
        "stale": sum(node.pods for node in nodes if node.stale),
    }


def fleet(connection: Connection, _: Question, now: datetime) -> Json:
    nodes = read_nodes(connection, now)
    by_health = Counter(node.health for node in nodes)
    return {
        "nodes": {health: by_health[health] for health in _WORST_FIRST},
        "pods": pod_totals(nodes),
        "backlog": sum(node.backlog for node in nodes),
        "map": sorted((node.node, node.health) for node in nodes[:_MAP_CELLS]),
    }


class NodesQuestion(Paged):
    q: Words = ""
    health: Health | Literal["trouble", "stale", "backlog"] | None = None

    def admits(self, node: Node) -> bool:
        groups: dict[str | None, bool] = {
            None: True,
            "trouble": node.health not in ("healthy", "unseen"),
            "stale": node.stale,
            "backlog": node.backlog > 0,
        }
        return groups.get(self.health, self.health == node.health) and self.q.strip().lower() in node.node


def _described(connection: Connection, nodes: list[Node]) -> list[Json]:
    """Adds since when each has been as it is, where that is known. For a degraded one, by its pod longest down."""
    since = {node.node: node.state_since for node in nodes if node.state != "online"}
    since |= {node.node: node.last_seen for node in nodes if node.health in _SILENT and node.last_seen}
    failing = select(node_rows.c.node, node_rows.c.source_failing_since).where(
        node_rows.c.node.in_([node.node for node in nodes if node.health == "source-failing"])
    )
    since |= {row.node: row.source_failing_since for row in connection.execute(failing)}
    skews = {node.node: node.clock_skew_s for node in nodes if node.health == "degraded"}
    pod = pod_rows.c
    down = select(pod.node, pod.ready_since, pod.observed_at, pod.received_at).where(
        NOT_READY, pod.node.in_(skews)
    )
    for name, ready_since, observed_at, received_at in connection.execute(down):
        went_down = on_cloud_clock(ready_since, observed_at, received_at, skews[name])
        since[name] = min(went_down, since.get(name, went_down))
    return [node._asdict() | {"since": since.get(node.node)} for node in nodes]


def list_nodes(connection: Connection, question: NodesQuestion, now: datetime) -> Json:
    page = question.cut([node for node in read_nodes(connection, now) if question.admits(node)])
    return page | {"items": _described(connection, page["items"])}


class NodeQuestion(Question):
    node: Words


def show_node(connection: Connection, question: NodeQuestion, now: datetime) -> Json:
    found = read_nodes(connection, now, only=question.node)
    if not found:
        raise NotFound(f"There is no node {question.node}. It never reported, or it was forgotten.")
    spell, reject = node_history_rows.c, views.rejects.c
    spells = (
        select(spell.id, spell.state, spell.since, spell.until, spell.reason)
        .where(spell.node == question.node, spell.until.is_(None) | (spell.until > now - _LINK_WINDOW))
        .order_by(spell.id.desc())
        .limit(_LINK_SPELLS)
    )
    rejects = (
        select(reject.received_at, reject.reason, reject.excerpt)
        .where(reject.node == question.node)
        .order_by(reject.received_at.desc())
        .limit(_REJECTS)
    )
    return _described(connection, found)[0] | {
        "spells": [row._asdict() for row in connection.execute(spells)],
        "rejects": [row._asdict() for row in connection.execute(rejects)],
    }
