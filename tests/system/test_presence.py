"""Whether a node is online, in the store and on the feed."""

from tests.support.network.subscriber import ROOT
from tests.support.programs import wait_for_value
from tests.support.scripted import ask


def test_a_killed_agent_is_offline_at_once_and_keeps_its_rows_marked_stale(
    db, site, start_edge, start_cloud, subscribe
):
    feed = subscribe(f"{ROOT}/nodes/+")

    def reads(state, stale):
        wait_for_value(lambda: ask(db, "SELECT name, node_state, stale FROM pods"), [("till", state, stale)])
        wait_for_value(lambda: [row["state"] for row in feed.view().values()], [state])

    site.change("till")
    start_cloud(db)
    edge = start_edge(site, heartbeat="1h")
    reads("online", stale=False)
    edge.kill()
    reads("offline", stale=True)
    start_edge(site, heartbeat="1h")
    reads("online", stale=False)

    states = ask(db, "SELECT state, until IS NULL FROM node_history ORDER BY since")
    assert states == [("online", False), ("offline", False), ("online", True)]
    site.arrives_whole(db)


def test_a_node_that_goes_silent_with_no_will_is_offline_after_three_heartbeats(db, start_cloud, subscribe):
    start_cloud(db)
    subscribe().publish(f"{ROOT}/up/script", {"stream": "s", "after": 0, "node": {"heartbeat": 0.3}})
    wait_for_value(
        lambda: ask(db, "SELECT state, reason FROM node_history ORDER BY since, until IS NULL"),
        [("online", "reporting"), ("offline", "3 heartbeats missed")],
    )


def test_a_node_that_died_while_the_cloud_was_stopped_is_marked_offline(store, site, start_edge, start_cloud):
    edge, cloud = start_edge(site, heartbeat="500ms"), start_cloud(store)
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("online",)])
    cloud.stop()
    edge.kill()
    start_cloud(store)
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("offline",)])


def test_a_failing_source_marks_the_pods_stale_and_removes_none(store, site, start_edge, start_cloud):
    start_edge(site)
    start_cloud(store)
    site.play("till")
    wait_for_value(lambda: ask(store, "SELECT name, stale FROM pods"), [("till", False)])
    site.file.write_text('{"kind": "PodList", "items": [')
    wait_for_value(lambda: ask(store, "SELECT node_state, stale FROM pods"), [("online", True)])
    site.play("till")
    wait_for_value(lambda: ask(store, "SELECT restarts, stale FROM pods"), [(2, False)])
    site.arrives_whole(store)
