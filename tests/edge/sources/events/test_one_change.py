"""An event costs the same at a large site as at a small one."""

import threading
from contextlib import closing

import pytest

from podcourier.edge.collector import Collector
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.state.database import in_memory
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import Recorder
from tests.edge.sources.replayed_sites import replayed_cluster, replayed_docker
from tests.support.python_work import lines_run


def cost_of_a_restart(site):
    """The source's thread is played here, so that its work is counted too."""
    collector = Collector(SourceSettings((site.source,), interval=3600, timeout=60, crash_logs=True))
    [reader], stop = collector._readers, threading.Event()
    with closing(reader.source) as source, closing(in_memory()) as disk:
        recorder = Recorder(Outbox(disk, 10**9))
        # Docker's first `follow` only opens its stream.
        events = (amendment for _ in range(2) for amendment in source.follow(stop))

        def record():
            for update in collector.merge_queued():
                recorder.observe(update.changed, update.read_at)
            recorder.write()

        def change():
            site.change()
            reader._enqueue(next(events))
            record()

        reader.read()
        record()
        change()
        assert len(collector.take_captured(wait=60)) == 1
        cost = lines_run(change, "podcourier.edge")
        assert recorder._outbox.counters.held == site.recorded
        return cost


@pytest.mark.parametrize("replayed", [replayed_docker, replayed_cluster])
def test_an_event_runs_as_many_lines_among_50_pods_as_among_2(replayed, socket_path):
    costs = []
    for pods in (2, 50):
        (folder := socket_path.parent / str(pods)).mkdir()
        with replayed(folder, pods) as site:
            costs.append(cost_of_a_restart(site))
    assert costs[1] == costs[0] > 100
