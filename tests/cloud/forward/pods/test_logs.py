"""`kubectl logs` through a real API server, answered by `cloud --serve-logs`."""

import time

import pytest

from tests.support.network.ports import free_port
from tests.support.programs import wait_for_value, wait_until
from tests.support.samples.crashes import crashed, log_of, send_logs
from tests.support.samples.sites import assess, record


def test_kubectl_prints_an_offline_sites_crash_for_as_long_as_the_cloud_has_the_flag(
    rig, cluster, store, mosquitto, start
):
    site, labelled, port = rig.site(), rig.site(), free_port()
    crash = crashed("Pos_DB_1", int(time.time()))
    send_logs(site, log_of(crash, "starting\ndatabase disk image is malformed\n"), records=[crash])
    site.report(record("fine"), addresses=["192.0.2.7"])
    cluster.add_node(labelled.node)
    labelled.report(record("pos"))
    rig.start()
    rig.settle(site)
    rig.stop()
    site.bye()
    assess(rig.database)
    crashed_mirror, fine = (
        cluster.mirror(site.node, uid)["metadata"]["name"] for uid in ("uid-Pos_DB_1", "uid-fine")
    )

    def kubectl(*words):
        return cluster.kubectl("-n", rig.namespace, *words)

    def endpoint(node):
        status = cluster.node(node)["status"]
        addresses = [each["address"] for each in status.get("addresses", ())]
        return addresses, status["daemonEndpoints"]["kubeletEndpoint"]["Port"]

    flags = [*rig.flags(), "--serve-logs", f"127.0.0.1:{port}"]
    cloud = start("cloud", "--broker", mosquitto.url, "--db", store, *flags)
    wait_until(lambda: endpoint(site.node)[1] == port or not cloud.running)
    assert endpoint(site.node) == (["127.0.0.1", "127.0.0.1", "192.0.2.7"], port)
    last_line = kubectl("logs", crashed_mirror, "--previous", "--tail=1", "-c", "app")
    assert last_line == "database disk image is malformed\n"
    assert kubectl("logs", crashed_mirror, "-f", "--since=1h", "--limit-bytes=5") == "start"
    assert kubectl("logs", fine).startswith("podcourier: no crash is on record")
    for verb, *rest in (["exec", "--", "ls"], ["attach"], ["port-forward", ":80"]):
        with pytest.raises(AssertionError, match="Only `kubectl logs` works"):
            kubectl(verb, fine, *rest)
    assert endpoint(labelled.node) == ([], 0)

    assert cloud.stop() == 0
    rig.start()
    wait_for_value(lambda: endpoint(site.node), (["192.0.2.7"], 0))
