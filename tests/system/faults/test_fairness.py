"""One site's backlog or noise holds up no other."""

import json
import sys
import threading
from contextlib import contextmanager
from itertools import pairwise

from podcourier.cloud.store.rejects import KEPT_PER_NODE
from podcourier_schemas import encode
from tests.support import programs
from tests.support.network.flood import flooding_at, largest_report
from tests.support.network.relay import Relay
from tests.support.network.subscriber import ROOT, Subscriber
from tests.support.programs import Process, wait_for_value, wait_until
from tests.support.samples.sites import record
from tests.support.scripted import ask
from tests.support.web import Client

CROWD = 199


def test_f01_a_backlog_among_200_nodes_crowds_out_none(
    tmp_path, store, site, mosquitto, start_edge, start_cloud, cleanup
):
    def crowd_is(state):
        count = f"SELECT count(*) FROM nodes WHERE node LIKE 'crowd-%' AND pods = 1 AND {state}"
        wait_for_value(lambda: ask(store, count), [(CROWD,)], timeout=120)

    start_cloud(store)
    command = [sys.executable, "-m", "tests.system.crowd", mosquitto.url, tmp_path, CROWD]
    crowd = Process(command, tmp_path / "crowd.log", cwd=programs.ROOT)
    cleanup.callback(crowd.kill)
    start_edge(site, heartbeat="5s")
    crowd_is("state = 'online'")

    mosquitto.kill()
    for _ in range(20):
        site.play(*(f"pod-{index}" for index in range(500)))
    assert site.status()["backlog"] == 10_000
    mosquitto.start()
    site.arrives_whole(store)

    ((present_at,),) = ask(store, "SELECT max(received_at) FROM pods WHERE node = 'shop-1'")
    before = f"SELECT count(*) FROM history WHERE node = 'shop-1' AND received_at < '{present_at}'"
    assert ask(store, before)[0][0] < 1000
    crowd_is("last_seen > (SELECT max(received_at) FROM history WHERE node = 'shop-1')")
    assert ask(store, "SELECT node FROM node_history WHERE reason LIKE '%missed'") == []
    assert "Traceback" not in crowd.log


def test_f01_retries_are_spread_by_jitter(site, relay, start_edge):
    """With no jitter, each pause would be at least the heartbeat, which caps them."""
    relay.cut()
    start_edge(site, via=relay, heartbeat="1s")
    wait_until(lambda: sum(later - earlier < 0.9 for earlier, later in pairwise(relay.opened_at)) >= 2, 30)


@contextmanager
def flooding(publisher, node):
    """Reports of bad records, as fast as the broker takes them and with no regard for acks."""
    over = threading.Event()

    def flood():
        after, records = 0, [{"UID": "nameless", "Status": {"message": "x" * 100}}] * 100
        while not over.is_set():
            for _ in range(50):
                report = {"stream": "s", "after": after, "records": records, "node": {"heartbeat": 0.3}}
                publisher.publish(f"{ROOT}/up/{node}", json.dumps(report))
                after += len(records)
            publisher.catch_up()

    thread = threading.Thread(target=flood)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def test_a_noisy_site_starves_no_other_and_fills_no_disk(store, site, start_edge, start_cloud, subscribe):
    start_edge(site)
    start_cloud(store)
    with flooding(subscribe(), "noisy"):
        wait_for_value(lambda: ask(store, "SELECT count(*) FROM rejects"), [(KEPT_PER_NODE,)])
        for _ in range(5):
            site.play("till")
            site.arrives_whole(store)
    assert ask(store, "SELECT node, count(*) FROM rejects GROUP BY node") == [("noisy", KEPT_PER_NODE)]
    states = "SELECT node, state FROM nodes ORDER BY node"
    wait_for_value(lambda: ask(store, states), [("noisy", "offline"), ("shop-1", "online")])


def test_a_flood_of_heartbeats_is_shed_and_named_and_its_site_is_served_again(
    store, site, broker_with, start_edge, start_cloud
):
    broker, web = broker_with("max_queued_messages 1000000"), Client()
    start_edge(site, via=broker)
    cloud = start_cloud(store, "--http", web.address, via=broker)
    with flooding_at(49_000, broker.port, "noisy", [encode({"stream": "s", "after": 0}, "msgpack")]):
        cloud.wait_for_log("node noisy sends more than its share")
        for _ in range(3):
            site.play("till")
            site.arrives_whole(store)
        wait_until(lambda: (seen := web.metrics())["shed_reports_total"] > 3 * seen["reports_total"])
    assert "node shop-1 sends more" not in cloud.log

    def is_served():
        broker.publish(f"{ROOT}/up/noisy", encode({"stream": "s", "after": 0, "records": [record("web")]}))
        return ask(store, "SELECT name FROM pods WHERE node = 'noisy'")

    wait_until(is_served)


def test_a_node_goes_offline_while_another_repeats_its_largest_report(store, mosquitto, start_cloud):
    start_cloud(store)
    with flooding_at(50, mosquitto.port, "noisy", [largest_report()]):
        wait_for_value(lambda: ask(store, "SELECT node FROM nodes"), [("noisy",)])
        mosquitto.publish(
            f"{ROOT}/up/silent", encode({"stream": "s", "after": 0, "node": {"heartbeat": 0.5}})
        )
        wait_for_value(lambda: ask(store, "SELECT state FROM nodes WHERE node = 'silent'"), [("offline",)])


def test_the_history_budget_holds_across_a_restart(store, site, start_edge, start_cloud):
    start_edge(site)
    for dropped in (1, 3):
        cloud = start_cloud(store, "--history-budget", "100B")
        site.play("till", "scale")
        site.converges(store)
        assert ask(store, "SELECT count(*) FROM history") == [(1,)]
        assert ask(store, "SELECT history_dropped FROM nodes") == [(dropped,)]
        cloud.wait_for_log("node shop-1 is over its --history-budget")
        cloud.kill()


def test_a_broker_that_drops_what_it_cannot_queue_leaves_no_node_online_for_ever(
    store, broker_with, start_cloud, cleanup
):
    broker = broker_with("max_queued_messages 10")
    slow_link = cleanup.enter_context(Relay(broker.port))
    start_cloud(store, "--no-feed", via=slow_link)
    slow_link.slow(5_000_000)
    with flooding(cleanup.enter_context(Subscriber(broker.port)), "noisy"):
        wait_until(lambda: slow_link.bytes["down"] > 8_000_000)
    slow_link.restore()
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("offline",)])
