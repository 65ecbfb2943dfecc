"""Each route, parameter and key of releases 0.1.0 and 0.2.0 still works."""

import pytest

pytestmark = pytest.mark.parametrize("module_db", ["sqlite"], indirect=True)

PAGE = "as_of items total offset limit"
NODE = """node state state_since last_seen pods backlog history_dropped source_error clock_skew_s agent_version
    heartbeat_s reason not_ready health stale since"""
POD = """node uid namespace name workload phase status ready ready_since ready_containers total_containers restarts
    pod_ip host_ip kube_node created_at deleting_at observed_at received_at node_state stale forward_state
    forward_error last_seen source_error since cause"""
CONTAINER = """node uid namespace pod workload name kind image image_id state reason exit_code ready restarts
    started_at stale"""
CHANGE = """id node uid namespace name workload removed phase status ready restarts observed_at received_at images
    cause at at_is_known delivery outage"""
# A request with every parameter, and the keys at each path of its answer. A path takes a list's first item.
RELEASED = {
    "cloud?any=ignored": {"": "version now problems"},
    "fleet": {
        "": "as_of nodes pods backlog map",
        "nodes": "conflict offline overdue source-failing degraded unseen healthy",
        "pods": "ok not_ready stale",
    },
    "nodes?q=shop&health=trouble&limit=1&offset=1": {"": PAGE, "items": NODE},
    "node?node=shop-001": {"": f"as_of {NODE} spells rejects", "spells": "id state since until reason"},
    "pods?q=po&node=shop-004&namespace=shop&workload=pos&image=shop/pos:2.10.0&selector=app&show=not-ready": {
        "": PAGE,
        "items": f"{POD} images",
    },
    "pod?node=shop-004&uid=uid-pos": {"": f"as_of {POD} labels status_json", "containers": CONTAINER},
    "history?node=shop-001&uid=uid-pos&limit=1&offset=1": {
        "": PAGE,
        "items": CHANGE,
        "items outage": "id since until",
    },
    "workloads?q=pos&limit=1&offset=0": {"": PAGE, "items": "workload nodes pods not_ready stale"},
    "workload?workload=pos&namespace=shop": {
        "": "as_of workload",
        "containers": "namespace container kind",
        "containers images": "image pods ready stale nodes stale_nodes",
        "containers images builds": "image_id nodes",
    },
    "rollouts?limit=1&offset=0": {
        "": PAGE,
        "items": "workload namespace container",
        "items images": "image pods",
    },
}


@pytest.mark.parametrize("query", RELEASED)
def test_a_released_request_has_its_released_keys(shops, query):
    reply = shops.get(f"/api/v1/{query}")

    assert reply.status == 200, reply.text
    for path, keys in RELEASED[query].items():
        found = reply.json
        for step in path.split():
            found = found[step][0] if isinstance(found[step], list) else found[step]
        assert set(keys.split()) - found.keys() == set(), path


def test_the_released_choices_are_still_taken(shops):
    healths = "conflict offline overdue source-failing degraded unseen healthy trouble stale backlog"

    assert shops.api("nodes", health=healths.split())["total"] == shops.api("nodes")["total"]
    assert shops.api("pods", show="stale", q="", selector="")["total"] > 0
