"""The broker's retained messages follow the store."""

import json
from collections import Counter
from datetime import datetime

from tests.support.network.subscriber import ROOT, fed_pods, retained
from tests.support.programs import podcourier, wait_for_value
from tests.support.samples.sites import pod
from tests.support.scripted import SAFE_HEARTBEAT, ask


def kinds_retained(mosquitto):
    return Counter(topic.split("/")[2] for topic in retained(mosquitto.port, f"{ROOT}/#"))


def wait_until_fed_as_offline(mosquitto, site):
    """A node's own topic is published after its others."""
    node = f"{ROOT}/nodes/{site.node}"
    wait_for_value(lambda: retained(mosquitto.port, node).get(node, {}).get("state"), "offline")


def test_a_pod_is_retained_until_it_goes_and_then_its_topic_is_emptied(
    db, site, mosquitto, start_edge, start_cloud, subscribe
):
    live = subscribe(f"{ROOT}/pods/#")
    start_cloud(db)
    start_edge(site, heartbeat=SAFE_HEARTBEAT)
    site.play("till", "old")
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), site.present())
    site.play(remove=["old"])
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), site.present())

    live.catch_up()
    till, old = (f"{ROOT}/pods/shop-1/default/{name}" for name in ("till", "old"))
    assert [bool(each.payload) for each in live.messages if each.topic == old] == [True, False]
    record = live.view()[till]
    assert (record["UID"], record["Name"], record["Namespace"]) == ("uid-till", "till", "default")
    assert record["Status"] == pod("till", restarts=1)["status"]


def test_a_broker_that_lost_everything_is_filled_again_with_no_site_online(
    store, site, mosquitto, start_cloud
):
    start_cloud(store)
    site.change("till", "scale")
    podcourier(*site.edge_arguments(mosquitto.url), "--once")
    wait_until_fed_as_offline(mosquitto, site)
    wait_for_value(lambda: kinds_retained(mosquitto), {"nodes": 1, "pods": 2, "workloads": 2})
    before = retained(mosquitto.port, f"{ROOT}/#")

    mosquitto.kill()
    mosquitto.start()
    wait_for_value(lambda: retained(mosquitto.port, f"{ROOT}/#"), before)


def test_a_new_cloud_publishes_only_what_the_broker_has_wrong(store, site, mosquitto, start_cloud, subscribe):
    def deliver():
        podcourier(*site.edge_arguments(mosquitto.url, SAFE_HEARTBEAT), "--once")
        wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("offline",)])

    cloud = start_cloud(store)
    site.change("till", "scale", "old")
    deliver()
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), site.present())
    wait_until_fed_as_offline(mosquitto, site)
    cloud.stop()
    live = subscribe(f"{ROOT}/pods/#")
    cloud = start_cloud(store, "--no-feed")
    site.change("till", remove=["old"])
    deliver()
    cloud.stop()
    assert fed_pods(mosquitto.port, site.node) == {"till": 1, "scale": 1, "old": 1}

    start_cloud(store)
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), site.present())
    live.catch_up()
    published = [each.topic.rpartition("/")[2] for each in live.messages if not each.retain]
    assert sorted(published) == ["old", "till"]


def test_a_forgotten_site_leaves_the_feed(store, site, mosquitto, start_cloud):
    start_cloud(store)
    site.change("till")
    podcourier(*site.edge_arguments(mosquitto.url), "--once")
    wait_for_value(lambda: kinds_retained(mosquitto), {"nodes": 1, "pods": 1, "workloads": 1})
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("offline",)])

    podcourier("forget", site.node, "--db", store)
    wait_for_value(lambda: retained(mosquitto.port, f"{ROOT}/#"), {})


def test_more_leftovers_than_the_broker_will_queue_are_all_emptied(
    store, mosquitto, relay, start_cloud, subscribe
):
    """As when the store was emptied while the cloud was stopped."""
    nodes = [f"shop-{index}" for index in range(10)]
    earlier = subscribe()
    for node in nodes:
        earlier.publish(f"{ROOT}/nodes/{node}", {"node": node}, retain=True)
        for index in range(300):
            earlier.publish(f"{ROOT}/pods/{node}/default/pod-{index}", {"Name": "x" * 4000}, retain=True)
    earlier.catch_up()

    relay.slow(20_000_000)
    start_cloud(store, via=relay)
    wait_for_value(lambda: retained(mosquitto.port, f"{ROOT}/nodes/+"), {})
    for node in nodes:
        wait_for_value(lambda node=node: len(retained(mosquitto.port, f"{ROOT}/pods/{node}/#")), 0)


def test_health_and_labels_reach_the_feed_as_sql_has_them(
    db, site, mosquitto, start_edge, start_cloud, subscribe
):
    def shown(*keys):
        rows = [live.view().get(f"{ROOT}/{topic}", {}) for topic in topics]
        return [tuple(row.get(key) for key in keys) for row in rows]

    topics = ["nodes/shop-1", "workloads/shop-1/default/till", "pods/shop-1/default/till"]
    live = subscribe(f"{ROOT}/nodes/#", f"{ROOT}/workloads/#", f"{ROOT}/pods/#")
    start_cloud(db)
    site.change("till", "old")
    edge = start_edge(site, heartbeat=SAFE_HEARTBEAT)
    wait_for_value(lambda: shown("health"), [("healthy",), ("up",), ("up",)])
    podcourier("label", site.node, "region=north", "--db", db)
    wait_for_value(lambda: shown("labels")[:2], [({"region": "north"},)] * 2)
    [row] = json.loads(podcourier("get", "workloads", "till", "-o", "json", "--db", db).stdout)
    fed = live.view()[f"{ROOT}/{topics[1]}"]
    assert datetime.fromisoformat(fed.pop("since")) == datetime.fromisoformat(row.pop("since"))
    assert fed == row | {"labels": {"region": "north"}}

    site.play(remove=["old"])
    wait_for_value(lambda: sorted(live.view()), sorted(f"{ROOT}/{topic}" for topic in topics))
    edge.stop()
    wait_for_value(lambda: shown("health"), [("offline",), ("unknown",), ("unknown",)])
