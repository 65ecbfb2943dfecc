"""Incidents in a running cloud, with no receiver."""

from tests.support.programs import wait_for_value
from tests.support.scripted import SAFE_HEARTBEAT, ScriptedSite, ask

_INCIDENTS = "SELECT kind, coalesce(workload, node), ended_at IS NOT NULL FROM incidents ORDER BY id"


def test_a_pod_the_broker_and_a_site_fail_in_turn(start, mosquitto, sqlite_database, store, tmp_path):
    site, expected = ScriptedSite(tmp_path, "shop"), []

    def wait_for(*incident):
        expected[:] = [*(each for each in expected if each[:2] != incident[:2]), incident]
        wait_for_value(lambda: ask(store, _INCIDENTS), expected)

    start("cloud", "--broker", mosquitto.url, "--db", store, "--alert-after", "1s")
    site.change("till")
    edge = start(*site.edge_arguments(mosquitto.url, SAFE_HEARTBEAT))
    wait_for_value(lambda: ask(store, "SELECT health FROM workloads"), [("up",)])
    site.change("till", conditions=[{"type": "Ready", "status": "False"}])
    wait_for("workload-down", "till", False)
    site.change("till")
    wait_for("workload-down", "till", True)

    mosquitto.kill()
    wait_for("cloud", "broker", False)
    mosquitto.start()
    wait_for("cloud", "broker", True)
    wait_for_value(lambda: site.status()["link"], "online")
    wait_for_value(lambda: ask(store, "SELECT health FROM nodes"), [("healthy",)])

    edge.stop()
    wait_for("node-offline", "shop", False)
    start(*site.edge_arguments(mosquitto.url, SAFE_HEARTBEAT))
    wait_for("node-offline", "shop", True)
    assert ask(store, "SELECT cause FROM incidents WHERE kind = 'node-offline'") == [
        ("its agent was stopped",)
    ]
