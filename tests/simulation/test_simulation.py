import inspect
import sys
import textwrap

import pytest

from podcourier.cloud.ingest.batch import Batch
from podcourier.cloud.ingest.node_state import NodeState
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.uplink.delivery import Delivery
from tests.simulation.cloud import Store
from tests.simulation.world import run_seed


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("simulation"))


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_the_promises_hold(store, first):
    for seed in range(first, first + 100):
        run_seed(seed, store)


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
    "outdated records are Past": (Outbox._read, "if past:", "if False:", "stepped back|came back"),
    "an ack has our conn": (Delivery.handle_ack, "ack.conn != self._conn or", "", "history|dropped"),
    "an ack answers a new report": (
        Delivery.handle_ack,
        "self._answered_n < ack.n",
        "0 < ack.n",
        "spins|dropped|history",
    ),
    "sent is written before sending": (
        Delivery._send_records,
        "self._outbox.mark_sent(report.last_seq)",
        "self._outbox.counters.sent = max(report.last_seq, self._outbox.counters.sent)",
        "history|dropped|stepped back|came back",
    ),
}


def _take_out(monkeypatch, function, safeguard, replacement):
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(safeguard) == 1
    module, defined = sys.modules[function.__module__], {}
    exec(source.replace(safeguard, replacement), vars(module), defined)
    class_name, name = function.__qualname__.split(".")
    monkeypatch.setattr(getattr(module, class_name), name, defined[name])


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_the_simulation_finds_the_fault_when_a_safeguard_is_out(store, monkeypatch, safeguard):
    *mutation, fault = SAFEGUARDS[safeguard]
    _take_out(monkeypatch, *mutation)
    with pytest.raises(AssertionError, match=fault) as failure:
        for seed in range(1000):
            run_seed(seed, store)
    assert f"--first {seed} " in failure.value.__notes__[0]
