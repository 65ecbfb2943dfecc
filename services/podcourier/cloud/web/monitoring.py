"""/metrics, /healthz and /readyz. docs/guides/monitoring.md lists the metrics; none has a series for each pod."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from aiohttp import web
from sqlalchemy import Connection, select

from podcourier.cloud.process.stats import ReceiverStats, Stats
from podcourier.cloud.queries.fetching.rows import NamedRow
from podcourier.cloud.queries.incidents.counts import IncidentGroup, open_incidents
from podcourier.cloud.queries.nodes import pod_totals, worst_first
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.workloads import WORST_FIRST, count_by
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.incident_tables import INCIDENT_KINDS
from podcourier.cloud.web.reader import CachingReader, Read
from podcourier.errors import PodcourierError
from podcourier.text.metrics import CONTENT_TYPE, exposition, labelled, metric, process_metrics

_Samples = dict[tuple[str, ...], float]
_TIMEOUT_S = 4  # A scrape must return the process's own metrics even if the store hangs.
_STATES = ("unseen", "online", "offline", "conflict")
_NODE_METRICS: dict[str, tuple[str, Callable[[NamedRow], float | None]]] = {
    "last_seen_timestamp_seconds": (
        "When the node last reported.",
        lambda n: n.last_seen.timestamp() if n.last_seen else None,
    ),
    "source_failing": (
        "1 while one of its sources cannot be read.",
        lambda n: n.source_error not in (None, n.disk_error),  # The view shows a disk's error there too.
    ),
    "pods_not_ready": (
        "Its pods that are down; absent while it is stale.",
        lambda n: None if n.stale else n.not_ready,
    ),
    "backlog_records": ("Changes waiting at the site, as of its last report.", lambda n: n.backlog),
    "history_dropped_total": ("Changes that are missing from its history.", lambda n: n.history_dropped),
    "clock_skew_seconds": ("How far its clock is ahead.", lambda n: n.clock_skew_s),
    "certificate_until_timestamp_seconds": (
        "When its certificate ends.",
        lambda n: n.certificate_until.timestamp() if n.certificate_until else None,
    ),
}
_RECEIVER_METRICS: dict[str, tuple[str, Callable[[ReceiverStats], float]]] = {
    "sent_total": ("Messages that the receiver took.", lambda r: r.sent),
    "failed_attempts_total": ("Attempts to send it a message that failed.", lambda r: r.failed_attempts),
    "given_up_total": ("Starts and ends that it refused, or did not take in time.", lambda r: r.given_up),
    "waiting": ("Starts and ends that wait for it.", lambda r: r.waiting),
    "oldest_waiting_seconds": ("How long the oldest of them has waited.", lambda r: r.oldest_waiting_s),
}


def _node_metrics(nodes: list[NamedRow]) -> Iterator[str]:
    # An overdue node counts as offline: the store marks it so only while the cloud is listening.
    states = {node.node: "offline" if node.health == "overdue" else node.state for node in nodes}
    counts, pods = Counter(states.values()), pod_totals(nodes)
    yield labelled("nodes", "Nodes in each state.", "state", {(state,): counts[state] for state in _STATES})
    yield labelled("pods", "Live pods: ok, not_ready or stale.", "state", {(s,): n for s, n in pods.items()})
    yield labelled("node_state", "1 for the node's state.", "node state", dict.fromkeys(states.items(), 1))
    healths: _Samples = {(node.node, node.health): 1 for node in nodes}
    yield labelled("node_health", "1 for the node's health.", "node health", healths)
    for name, (help_text, read) in _NODE_METRICS.items():
        yield labelled(f"node_{name}", help_text, "node", {(node.node,): read(node) for node in nodes})


def _workload_metrics(at_nodes: Mapping[tuple[str, str], int]) -> Iterator[str]:
    totals: _Samples = {(health,): 0 for health in WORST_FIRST}
    for (_, health), count in at_nodes.items():
        totals[health,] += count
    yield labelled("workloads", "Workloads in each health, counted at each node.", "health", totals)
    yield labelled(
        "node_workloads", "Its workloads in each health; absent for none.", "node health", at_nodes
    )


def _summed(incidents: Mapping[IncidentGroup, int], labels: str) -> _Samples:
    """`labels` names fields of the groups. To Prometheus, a label that is empty is absent."""
    samples: _Samples = defaultdict(float)
    for group, count in incidents.items():
        samples[tuple(getattr(group, label) or "" for label in labels.split())] += count
    return samples


def _incident_metrics(incidents: Counter[IncidentGroup]) -> Iterator[str]:
    """No label names a workload, because that of a pod with no controller has the pod's name."""
    alerting = {group: count for group, count in incidents.items() if group.is_alerting}
    meaning = "Open incidents that are not muted, or were told before they were muted."
    yield labelled("alerting_incidents", meaning, "kind node part", _summed(alerting, "kind node part"))
    for name, state, labels in (
        ("incidents", "not muted", "node kind"),
        ("muted_incidents", "muted", "node kind muted_by"),
    ):
        chosen = {group: n for group, n in incidents.items() if bool(group.muted_by) == (state == "muted")}
        by_kind = {(kind,): 0.0 for kind in INCIDENT_KINDS} | _summed(chosen, "kind")
        yield labelled(name, f"Open incidents that are {state}.", "kind", by_kind)
        at_nodes = _summed({group: n for group, n in chosen.items() if group.node}, labels)
        yield labelled(
            f"node_{name}", f"Its open incidents that are {state}; absent for none.", labels, at_nodes
        )


def _fleet_metrics(connection: Connection) -> bytes:
    return exposition(
        [
            *_node_metrics(worst_first(connection, Filter())),
            *_workload_metrics(count_by(connection, Filter(), "node")),
            *_incident_metrics(open_incidents(connection)),
        ]
    )


def _own_metrics(stats: Stats) -> Iterator[str]:
    working: _Samples = {(part,): not problem for part, problem in dict(stats.problems).items()}
    yield labelled("part_up", "1 while this part of the cloud works.", "part", working)
    duties: _Samples = {(duty,): leads for duty, leads in dict(stats.leading).items()}
    yield labelled("leading", "1 in the process of a group that has this duty.", "duty", duties)
    ends: _Samples = {(holder,): until for holder, until in stats.certificates_until.items()}
    yield labelled("certificate_until_timestamp_seconds", "When this certificate ends.", "holder", ends)
    yield metric("reports_total", "Reports received.", stats.reports)
    yield metric("records_total", "Records stored.", stats.records)
    yield metric("rejects_total", "Messages and records refused.", stats.rejects)
    yield metric("shed_reports_total", "Reports left for their edges to send again.", stats.shed_reports)
    yield metric("waiting_reports", "Reports that wait for the store.", stats.waiting_reports)
    yield metric("commits_total", "Transactions of ingest.", stats.commits)
    yield metric("commit_seconds_total", "Time spent in ingest's transactions.", stats.commit_seconds)
    yield metric("feed_messages_total", "Messages published on the feed.", stats.feed_messages)
    yield metric("forward_writes_total", "Writes to the API server.", stats.forward_writes)
    yield metric("forward_errors_total", "Requests to the API server that failed.", stats.forward_errors)
    yield metric("forward_queue", "Objects waiting to be forwarded.", stats.forward_queue)
    receivers = dict(stats.receivers)
    for name, (meaning, read) in _RECEIVER_METRICS.items():
        samples: _Samples = {(receiver,): read(counts) for receiver, counts in receivers.items()}
        yield labelled(f"receiver_{name}", meaning, "receiver", samples)
    yield from process_metrics()


def _ping_store(connection: Connection) -> bytes:
    connection.execute(select(views.nodes.c.node).limit(1)).all()
    return b""


def monitoring_routes(reader: CachingReader, stats: Stats) -> list[web.RouteDef]:
    async def from_store(read: Read) -> bytes | None:
        try:
            return await reader.get(read, read, _TIMEOUT_S)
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
        """Whether reports can be stored and judged. The feed and the forwarder do not affect that."""
        works = {
            "broker": stats.problems.get("broker", "not connected yet") is None,
            "store": stats.problems.get("store") is None and await from_store(_ping_store) is not None,
        }
        if stats.problems.get("assessor"):
            works["assessor"] = False
        ready = all(works.values())
        if stats.problems.get("workloads"):  # One site's data must not take the dashboard away from the rest.
            works["assessor"] = False
        body = {part: "ok" if is_ok else "failing" for part, is_ok in ({"status": ready} | works).items()}
        return web.json_response(body, status=200 if ready else 503)

    return [
        web.get("/metrics", metrics),
        web.get("/healthz", healthz, name="healthz"),
        web.get("/readyz", readyz, name="readyz"),
    ]
