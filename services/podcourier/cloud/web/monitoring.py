"""/metrics, /healthz and /readyz. docs/guides/monitoring.md lists the metrics; none has a series for each pod."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime

from aiohttp import web
from prometheus_client import Metric
from sqlalchemy import Connection, select

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.queries.nodes import Node, pod_totals, read_nodes
from podcourier.cloud.store import views
from podcourier.cloud.web.reader import Reader
from podcourier.errors import PodcourierError
from podcourier.metrics import CONTENT_TYPE, exposition, labelled, metric, process_metrics

_PATIENCE_S = 4  # A scrape must come back with the process's own metrics even if the store hangs.
_STATES = ("unseen", "online", "offline", "conflict")
_OF_EACH_NODE: dict[str, tuple[str, Callable[[Node], float | None]]] = {
    "last_seen_timestamp_seconds": (
        "When it last reported.",
        lambda n: n.last_seen.timestamp() if n.last_seen else None,
    ),
    "source_failing": ("1 while a source of its cannot be read.", lambda n: n.source_error is not None),
    "pods_not_ready": (
        "Its pods that are not ready; absent while it is stale.",
        lambda n: None if n.stale else n.not_ready,
    ),
    "backlog_records": ("Changes that wait at the site, when it last said.", lambda n: n.backlog),
    "history_dropped_total": ("Changes that it gave up.", lambda n: n.history_dropped),
    "clock_skew_seconds": ("How far its clock is ahead.", lambda n: n.clock_skew_s),
}


def _fleet_metrics(connection: Connection, now: datetime) -> bytes:
    nodes = read_nodes(connection, now)
    # An overdue node is as good as offline; the store marks it only while the cloud is listening.
    states = {node.node: "offline" if node.health == "overdue" else node.state for node in nodes}
    counts, pods = Counter(states.values()), pod_totals(nodes)
    return exposition(
        [
            labelled(
                "nodes", "Nodes in each state.", "state", {(state,): counts[state] for state in _STATES}
            ),
            labelled(
                "pods", "Live pods: ok, not_ready or stale.", "state", {(s,): n for s, n in pods.items()}
            ),
            labelled(
                "node_state",
                "1 for the state that a node is in.",
                "node state",
                dict.fromkeys(states.items(), 1),
            ),
            *(
                labelled(f"node_{name}", meaning, "node", {(node.node,): read(node) for node in nodes})
                for name, (meaning, read) in _OF_EACH_NODE.items()
            ),
        ]
    )


def _own_metrics(stats: Stats) -> Iterator[Metric]:
    working: dict[tuple[str, ...], float] = {
        (part,): not problem for part, problem in dict(stats.problems).items()
    }
    yield labelled("part_up", "1 while this part of the cloud works.", "part", working)
    duties: dict[tuple[str, ...], float] = {(duty,): leads for duty, leads in dict(stats.leading).items()}
    yield labelled("leading", "1 in the process of a group that has this duty.", "duty", duties)
    yield metric("reports_total", "Reports received.", stats.reports)
    yield metric("records_total", "Records stored.", stats.records)
    yield metric("rejects_total", "Messages and records refused.", stats.rejects)
    yield metric("shed_reports_total", "Reports left for their edges to send again.", stats.shed_reports)
    yield metric("waiting_reports", "Reports that wait for the store.", stats.waiting_reports)
    yield metric("commits_total", "Transactions of ingest.", stats.commits)
    yield metric("commit_seconds_total", "Time spent in them.", stats.commit_seconds)
    yield metric("feed_messages_total", "Messages published on the feed.", stats.feed_messages)
    yield metric("forward_writes_total", "Writes to the API server.", stats.forward_writes)
    yield metric("forward_errors_total", "Requests to the API server that failed.", stats.forward_errors)
    yield metric("forward_queue", "What waits to be forwarded.", stats.forward_queue)
    yield from process_metrics()


def _touch_store(connection: Connection, _: datetime) -> bytes:
    connection.execute(select(views.nodes.c.node).limit(1)).all()
    return b""


def monitoring_routes(reader: Reader, stats: Stats) -> list[web.RouteDef]:
    async def from_store(read: Callable[[Connection, datetime], bytes]) -> bytes | None:
        try:
            return await reader.answer(read, read, _PATIENCE_S)
        except PodcourierError:
            return None

    async def metrics(_: web.Request) -> web.Response:
        fleet = await from_store(_fleet_metrics)
        readable = metric("store_readable", "1 if this scrape could read the store.", fleet is not None)
        body = exposition([readable, *_own_metrics(stats)]) + (fleet or b"")
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def healthz(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def readyz(_: web.Request) -> web.Response:
        """Whether reports can be stored. The feed and the forwarder follow, and do not count."""
        works = {
            "broker": stats.problems.get("broker", "not connected yet") is None,
            "store": stats.problems.get("store") is None and await from_store(_touch_store) is not None,
        }
        ready = all(works.values())
        answer = {part: "ok" if well else "failing" for part, well in ({"status": ready} | works).items()}
        return web.json_response(answer, status=200 if ready else 503)

    return [
        web.get("/metrics", metrics),
        web.get("/healthz", healthz, name="healthz"),
        web.get("/readyz", readyz, name="readyz"),
    ]
