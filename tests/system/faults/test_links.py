"""Links and brokers that fail, limit or drop."""

import json
import signal

import pytest

from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.scripted import ask, noise

BIG_SITE = [f"pod-{index}" for index in range(500)]


@pytest.mark.parametrize(
    ("limit", "encoding"),
    [("message_size_limit", "json"), ("max_packet_size", "msgpack")],
    ids=["dropped in silence", "disconnected"],
)
def test_f11_a_broker_with_a_size_limit_holds_nothing_up(
    limit, encoding, site, store, broker_with, start_edge, start_cloud
):
    broker = broker_with(f"{limit} 65536")
    start_edge(site, "--encoding", encoding, via=broker)
    site.play("huge", message=noise(1_000_000))
    site.play(*BIG_SITE)
    start_cloud(store, via=broker)

    site.arrives_whole(store)
    ((status,),) = ask(store, "SELECT status_json FROM pods WHERE name = 'huge'")
    assert json.loads(status)["message"].endswith("[shortened by podcourier]")


@pytest.mark.parametrize("how", ["ended", "frozen"])
def test_f12_a_broker_with_a_short_queue_loses_nothing(
    how, site, store, broker_with, start_edge, start_cloud
):
    broker = broker_with("max_queued_messages 10")
    start_edge(site, "--max-report", "4KB", via=broker)
    cloud = start_cloud(store, via=broker)
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("online",)])
    cloud.stop() if how == "ended" else cloud.send_signal(signal.SIGSTOP)
    for _ in range(20):
        site.play(*BIG_SITE[:50])
    wait_until(lambda: site.status()["link"] == "unanswered")
    assert site.status()["backlog"] == 1000

    start_cloud(store, via=broker) if how == "ended" else cloud.send_signal(signal.SIGCONT)
    site.arrives_whole(store)
    wait_for_value(lambda: site.status()["backlog"], 0)
    assert ask(store, "SELECT count(*) FROM history") == [(1000,)]


@pytest.mark.parametrize("directions", [("up", "down"), ("up",), ("down",)], ids=" and ".join)
def test_f13_a_link_that_dies_without_closing_is_noticed(
    directions, site, store, relay, start_edge, start_cloud
):
    start_edge(site, via=relay, heartbeat="500ms")
    start_cloud(store)
    site.play("till")
    site.converges(store)

    relay.stall(*directions)
    site.play("till", "scale")
    wait_until(lambda: site.status()["link"] == "offline")
    site.play("till", remove=["scale"])
    relay.restore()
    site.arrives_whole(store)
    wait_for_value(lambda: site.status()["link"], "online")


def test_f20_status_shows_the_site_with_no_broker(site, store, mosquitto, start_edge, start_cloud):
    edge = start_edge(site)
    start_cloud(store)
    site.play("till", "scale")
    wait_for_value(lambda: site.status()["backlog"], 0)
    mosquitto.kill()
    edge.wait_for_log("refused")
    site.play("till", phase="Failed", reason="Evicted")

    shown = podcourier("status", "--state-dir", site.state_dir).stdout
    heading, table = shown.split("\n\n")
    facts = dict(map(str.strip, line.split(":", 1)) for line in heading.splitlines())
    assert (facts["Node"], facts["Agent"]) == ("shop-1", "running")
    assert facts["Link"].startswith("offline") and "refused" in facts["Link"]
    assert facts["Backlog"].startswith("1 record, ") and facts["Backlog"].endswith("s old")
    rows = [line.split() for line in table.splitlines()[1:]]
    assert [(row[1], row[3], row[-1]) for row in rows] == [
        ("scale", "Running", "yes"),
        ("till", "Evicted", "no"),
    ]

    edge.kill()
    facts = json.loads(podcourier("status", "--state-dir", site.state_dir, "-o", "json").stdout)
    assert (facts["running"], facts["link"], facts["backlog"]) == (False, "offline", 1)
    assert [(pod["name"], pod["confirmed"]) for pod in facts["pods"]] == [("scale", True), ("till", False)]


def test_f21_an_edge_that_starts_with_no_broker_drains_when_one_appears(
    site, store, mosquitto, start_edge, start_cloud
):
    mosquitto.kill()
    edge = start_edge(site)
    edge.wait_for_log("the connection was refused")
    site.play("till")
    site.play("till")
    mosquitto.start()
    start_cloud(store)
    site.arrives_whole(store)


def test_f21_an_edge_that_starts_with_no_name_service_drains_when_it_works(
    tmp_path, site, store, mosquitto, start, start_cloud, mounts
):
    hosts, lookups = tmp_path / "hosts", tmp_path / "nsswitch.conf"
    hosts.write_text("")
    lookups.write_text("hosts: files\n")  # No question leaves the machine.
    inside = mounts(f"mount --bind {hosts} /etc/hosts && mount --bind {lookups} /etc/nsswitch.conf")
    edge = start(*site.edge_arguments(f"mqtt://broker.test:{mosquitto.port}"), inside=inside)
    start_cloud(store)
    edge.wait_for_log("broker.test does not resolve")
    site.play("till")
    site.play("till")

    hosts.write_text("127.0.0.1 broker.test\n")
    site.arrives_whole(store)
