"""A broker lets a site's heartbeats through, and not its records."""

import pytest

from podcourier.doctor.site import check_state
from tests.support.programs import podcourier, wait_for_value
from tests.support.scripted import ask, noise
from tests.support.web import Client

NODE = "SELECT health, stale FROM nodes"
# After a stall, the cloud may first log a shorter form of this line, which names no report.
STUCK = "The site is stuck: its heartbeats reach the cloud, and its changes do not. A report of"


@pytest.mark.parametrize(
    "limit", ["message_size_limit", "max_packet_size"], ids=["in silence", "disconnected"]
)
def test_both_ends_say_so_until_the_limit_is_lifted(
    limit, site, store, tmp_path, broker_with, start_edge, start_cloud
):
    broker, monitor = broker_with(f"{limit} 600"), Client()
    edge = start_edge(site, "--http", monitor.address, via=broker)
    cloud = start_cloud(store, via=broker)
    site.play("till")
    site.converges(store)
    site.play("till", message=noise(4000))

    for process in (edge, cloud):
        process.wait_for_log(STUCK)
    wait_for_value(lambda: ask(store, NODE), [("stuck", True)])
    assert "Stuck:   The site is stuck" in podcourier("status", "--state-dir", site.state_dir).stdout
    assert "The site is stuck" in list(check_state(site.state_dir))[-1].detail
    assert monitor.metrics()["edge_stuck"] == 1

    broker.kill()
    config = tmp_path / f"mosquitto-{broker.port}.conf"
    config.write_text(config.read_text().replace(f"{limit} 600", ""))
    broker.start()
    site.arrives_whole(store)
    wait_for_value(lambda: ask(store, NODE), [("healthy", False)])
    edge.wait_for_log("changes reach the cloud again")
    cloud.wait_for_log("its changes arrive again")
    assert edge.log.count(STUCK) == cloud.log.count(STUCK) == 1
