import inspect
import textwrap

import pytest

from podcourier.cloud.assess.incidents.decide.outcome import Outcome
from podcourier.cloud.assess.incidents.decide.trouble import Trouble
from podcourier.cloud.assess.judge import plan
from podcourier.cloud.assess.judge.crash_log import CrashLog
from podcourier.cloud.ingest.batch import Batch
from podcourier.cloud.ingest.nodes import stuck
from podcourier.cloud.ingest.nodes.state import NodeState
from podcourier.cloud.ingest.receiving.inbox import Inbox
from podcourier.cloud.ingest.receiving.peers import PeerWatch
from podcourier.cloud.ingest.receiving.shedding import Shares
from podcourier.cloud.ingest.timing import changes
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.edge.state.outbox import OutboxRow
from podcourier.edge.uplink.delivery import Delivery
from podcourier.edge.uplink.in_flight import InFlight
from podcourier.edge.uplink.stuck import StuckDetector
from podcourier_schemas.by_pod import ungrouped
from tests.simulation import episodes
from tests.simulation.cloud import Store
from tests.simulation.health import compare_live_and_late
from tests.simulation.incidents import check_incidents
from tests.simulation.world import World, run_seed


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("simulation"))


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_the_promises_hold(store, first):
    for seed in range(first, first + 50):
        run_seed(seed, store)


@pytest.mark.parametrize(
    "seed", [2275, 2570], ids=["an exit just after a boot", "two changes at one instant"]
)
def test_a_tie_is_judged_alike_live_and_late(store, seed):
    compare_live_and_late(seed, store)


def test_a_power_cut_is_told_though_the_cloud_restarts_all_through_it(store):
    check_incidents(34, store)


# Each is a method, the code that is the safeguard, what stands in for it, and the fault that follows.
SAFEGUARDS = {
    "records up to seq are skipped": (
        Batch._accept,
        "[node.seq - report.after :]",
        "",
        "stepped back|history|dropped",
    ),
    "latest counts only at seq": (
        Batch._accept,
        "if report.after == node.seq",
        "if True",
        "stepped back|came back",
    ),
    "the sweep": (Batch._accept, "self._sweep(node)", "pass", "is not"),
    "a rejected or Past record is a write": (
        Batch._mark_reported,
        "if pod and",
        "if False and",
        "left the|is not",
    ),
    "the holder is kept in a conflict": (
        NodeState.handle_report,
        "self._is_contested(now)",
        "False",
        "neither is refused",
    ),
    "outdated records are Past": (
        OutboxRow.record.fget,
        "if self.past:",
        "if False:",
        "stepped back|came back",
    ),
    "by_pod keeps the order": (ungrouped, "in indexes]", "in sorted(indexes)]", "history"),
    "an ack has our conn": (Delivery.handle_ack, "ack.conn != self._conn or", "", "history|dropped"),
    "an ack answers a new report": (
        Delivery.handle_ack,
        "self._answered_n < ack.n",
        "0 < ack.n",
        "spins|dropped",
    ),
    "sent is written before sending": (
        Delivery._send_records,
        "self._outbox.mark_sent(report.last_seq)",
        "self._outbox.counters.sent = max(report.last_seq, self._outbox.counters.sent)",
        "history|dropped|stepped back|came back",
    ),
    "only its own ack confirms a log": (
        InFlight.note_ack,
        "sent.is_answered_by(ack) and ack.lacks is not None:",
        "(ack := ack.model_copy(update={'lacks': []})):",
        "logs differ",
    ),
}
STUCK_SAFEGUARDS = {
    "the cloud marks a node stuck": (
        stuck.note_report,
        "elif report.after == node.seq",
        "elif False",
        "read stuck",
    ),
    "stuck ends with a record": (stuck.note_report, "_set(node, None, None, now)", "pass", "stays stuck"),
    "a stuck edge waits": (StuckDetector.note_lost, "now + backoff", "0 * backoff", "does not back off"),
}
GROUP_SAFEGUARDS = {
    "a member covers for a silent one": (
        PeerWatch.beat,
        "SILENT_S < silence",
        "99 < silence",
        "frozen consumer",
    ),
    "a frozen member drops its messages": (
        PeerWatch.took_our_share,
        "return was_away",
        "return False",
        "old messages",
    ),
}
NOISE_SAFEGUARDS = {
    "noise is shed": (Inbox.settle, "self._shares.charge(batch, outcome, now)", "{}", "more than its share"),
    "a turn is short": (Inbox._take, "worked[node] < _TURN_S", "True", "holds up another"),
    "new records are no waste": (Shares.charge, "acks_of[node])", "[])", "a backlog is shed"),
    "waiting messages delay one node's expiry": (
        Ingest._expire,
        "waiting.get(node.node, handled_through)",
        "*waiting.values(), handled_through",
        "stops offline detection",
    ),
}
HEALTH_SAFEGUARDS = {
    "a change is dated by its uptime": (
        changes.timing,
        "min(max(at, floor), now)",
        "now",
        "workload_history has|crashes are",
    ),
    "a stop takes back the crash of an earlier step": (
        CrashLog.note_stop,
        "self.stops.append(window)",
        "pass",
        "crashes are",
    ),
    "a late shutdown is judged from its start": (
        plan._outdated_from,
        'if each.kind != "agent"',
        "if False",
        "workload_history has",
    ),
}
INCIDENT_SAFEGUARDS = {
    "a start is told once": (Outcome.tell_start, "trouble.told_kind = trouble.kind", "pass", "is told"),
    "an end waits": (Trouble.ends_at, "self.until + wait", "self.until", "is none of|never told"),
}


def _take_out(monkeypatch, function, safeguard, replacement):
    source = textwrap.dedent(inspect.getsource(function)).removeprefix("@property\n")
    assert source.count(safeguard) == 1
    defined = {}
    exec(source.replace(safeguard, replacement), function.__globals__, defined)
    monkeypatch.setattr(function, "__code__", defined[function.__name__].__code__)


def _with(*choices):
    return lambda seed, store: World(seed, store).run(choices)


@pytest.mark.parametrize(
    ("run", "safeguard"),
    [
        pytest.param(run, safeguard, id=name)
        for run, safeguards in (
            (_with(None), SAFEGUARDS),
            (_with(episodes.stuck), STUCK_SAFEGUARDS),
            (_with(episodes.frozen_consumer), GROUP_SAFEGUARDS),
            (_with(episodes.noisy_site), NOISE_SAFEGUARDS),
            (compare_live_and_late, HEALTH_SAFEGUARDS),
            (check_incidents, INCIDENT_SAFEGUARDS),
        )
        for name, safeguard in safeguards.items()
    ],
)
def test_the_simulation_finds_the_fault_when_a_safeguard_is_out(store, monkeypatch, run, safeguard):
    *mutation, fault = safeguard
    _take_out(monkeypatch, *mutation)
    with pytest.raises(AssertionError, match=fault):
        for seed in range(1000):
            run(seed, store)


def test_a_failure_names_its_seed(store, monkeypatch):
    _take_out(monkeypatch, Batch._accept, "self._upsert(node, report.stream, record, when)", "False")
    with pytest.raises(AssertionError) as failure:
        run_seed(7, store)
    assert "--first 7 " in failure.value.__notes__[0]
