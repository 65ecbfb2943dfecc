"""Logs that an earlier run of the agent left in the outbox."""

import time

from podcourier.edge.pods.captured import CrashLog
from podcourier.edge.state.database import open_state
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import Recorder
from tests.support.programs import wait_for_value
from tests.support.samples.crashes import crashed, log_of
from tests.support.scripted import ScriptedSite, ask


def test_only_an_agent_with_the_flag_sends_them(start_cloud, start_edge, store, tmp_path):
    now = int(time.time())
    till = crashed("till", now)
    start_cloud(store)
    for node, flags in {"off": [], "on": ["--crash-logs"]}.items():
        site = ScriptedSite(tmp_path / node, node)
        site.state_dir.mkdir()
        with open_state(site.state_dir) as disk:
            recorder = Recorder(Outbox(disk, 10**9))
            recorder.observe({"uid-till": till}, now)
            recorder.capture([CrashLog("uid-till", "app", log_of(till)["Run"], "its last line")], now)
            recorder.write()
        start_edge(site, *flags)
    wait_for_value(
        lambda: ask(store, "SELECT node, log FROM crashes ORDER BY node"),
        [("off", "(no log: --crash-logs was turned off before it was delivered)"), ("on", "its last line")],
    )
