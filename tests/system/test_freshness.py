"""A real cloud that cannot hear its sites, or cannot store: SQL, the CLI and the API all stop calling rows current."""

import json
import sqlite3
from contextlib import closing

from tests.support.network.subscriber import retained
from tests.support.programs import podcourier, wait_for_value
from tests.support.scripted import ask
from tests.support.web import Client

VIEWS = ("nodes", "pods", "workloads")
CURRENT = {
    "current": True,
    "nodes": ["healthy"],
    "pods": ["up"],
    "workloads": ["up"],
    "ok": 1,
    "backlog_unknown": 0,
}
STALE = {
    "current": False,
    "nodes": ["overdue"],
    "pods": ["unknown"],
    "workloads": ["unknown"],
    "ok": 0,
    "backlog_unknown": 1,
}


def by_api(web):
    fleet = web.api("fleet")
    return {
        "current": fleet["current"],
        "nodes": web.column("nodes", "health"),
        "pods": web.column("pods", "health"),
        "workloads": web.column("node_workloads", "health"),
        "ok": fleet["pods"]["ok"],
        "backlog_unknown": fleet["backlog_unknown"],
    }


def by_sql(store):
    return {view: [health for (health,) in ask(store, f"SELECT health FROM {view}")] for view in VIEWS}


def assert_all_come_to_say(expected, web, store):
    wait_for_value(lambda: by_api(web), expected)
    wait_for_value(lambda: web.api("cloud")["current"], expected["current"])
    wait_for_value(lambda: by_sql(store), {view: expected[view] for view in VIEWS})


def test_nothing_is_current_while_the_broker_is_stopped_or_the_store_is_locked(
    store, site, mosquitto, start_cloud, start_edge
):
    web = Client()
    cloud = start_cloud(store, "--http", web.address)
    site.change("till")
    start_edge(site, heartbeat="10m")  # So no missed heartbeat is what makes it stale.
    assert_all_come_to_say(CURRENT, web, store)

    def by_feed():
        return [each["health"] for each in retained(mosquitto.port, "podcourier/v1/nodes/+").values()]

    mosquitto.kill()
    assert_all_come_to_say(STALE, web, store)
    (node,) = json.loads(podcourier("get", "nodes", "-o", "json", "--db", store).stdout)
    assert (node["stale"], node["cause"]) == (
        True,
        "no heartbeat is stored: the broker, the cloud or its store is down",
    )
    mosquitto.start()
    assert_all_come_to_say(CURRENT, web, store)

    with closing(sqlite3.connect(store, timeout=60)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert_all_come_to_say(STALE, web, store)
        wait_for_value(by_feed, ["overdue"])
    assert_all_come_to_say(CURRENT, web, store)
    wait_for_value(by_feed, ["healthy"])

    assert ask(store, "SELECT state FROM node_history") == [("online",)]
    assert cloud.stop() == 0
    assert ask(store, "SELECT count(*) FROM listening_rows") == [(0,)]
