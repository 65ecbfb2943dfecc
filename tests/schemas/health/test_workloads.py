import pytest

from podcourier_schemas.health.workloads import is_one_off, workload_of

HASH, TASK = "b448ca95c95a80b88a34d8a7ce2a1ee7", "a" * 25
SERVICE = "com.docker.compose.service"


def owned(kind, name):
    return {"metadata": {"ownerReferences": [{"kind": kind, "name": name}]}}


def labelled(labels):
    return {"metadata": {"labels": labels}}


@pytest.mark.parametrize(
    ("name", "pod", "expected"),
    [
        ("x", owned("ReplicaSet", "pos-api-78b86cd8d5"), "pos-api"),
        ("x", owned("ReplicaSet", "pos-frontend"), "pos-frontend"),
        ("x", owned("StatefulSet", "db-78b86cd8d5"), "db-78b86cd8d5"),
        ("x", owned("Job", "sync-29539200"), "sync"),
        ("x", owned("Job", "sync-1635613200"), "sync"),
        ("x", owned("Job", "migrate-20260301"), "migrate-20260301"),
        ("x", owned("Job", "migrate-2"), "migrate-2"),
        ("till-edge-1", owned("Node", "edge-1"), "till"),
        ("own-name", owned("Node", "edge-1"), "own-name"),
        ("debug-shop-17", {"spec": {"nodeName": "shop-17"}}, "debug-shop-17"),
        ("shop-till-1", labelled({SERVICE: "till"}), "till"),
        ("x", labelled({SERVICE: "till", "PODMAN_SYSTEMD_UNIT": "podman-compose@shop.service"}), "till"),
        ("systemd-meter", labelled({"PODMAN_SYSTEMD_UNIT": "meter.service"}), "meter"),
        ("pos-78b86cd8d5-6vktk", labelled({"pod-template-hash": "78b86cd8d5"}), "pos"),
        ("sync-29539200-x7k2p", labelled({"job-name": "sync-29539200"}), "sync"),
        ("db-10", labelled({"statefulset.kubernetes.io/pod-name": "db-10"}), "db"),
        ("proxy-rnd5q", labelled({"pod-template-generation": "1"}), "proxy"),
        ("own-name", None, "own-name"),
    ],
)
def test_the_workload(name, pod, expected):
    assert workload_of("shop-17", "uid", "shop", name, pod) == ("shop", expected)


@pytest.mark.parametrize(
    ("name", "pod"), [("till-edge-1", {"spec": {"nodeName": "edge-1"}}), ("till-shop-17", None)]
)
def test_a_static_pod_with_no_owner_is_known_by_its_uid(name, pod):
    assert workload_of("shop-17", HASH, "shop", name, pod).name == "till"


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        (
            "x",
            {"com.docker.swarm.service.name": "a_b_till", "com.docker.stack.namespace": "a_b"},
            ("a_b", "till"),
        ),
        ("x", {"com.docker.swarm.service.name": "my_till"}, ("default", "my_till")),
        (f"shop_till.1.{TASK}", {}, ("shop", "till")),
        (f"till.{TASK}.{TASK}", {}, ("default", "till")),
        ("shop_till.1.old", {}, ("default", "shop_till.1.old")),
    ],
)
def test_a_swarm_task_belongs_to_its_service_in_its_stack(name, labels, expected):
    assert workload_of("shop-17", "uid", "default", name, labelled(labels)) == expected


def test_a_one_off_with_no_label_is_known_by_its_name():
    names = ("shop-till-run-0a1b2c3d4e5f", "shop_till_run_0a1b2c3d4e5f", "shop-till-1", "shop-till-run-1")
    assert [is_one_off(name, {SERVICE: "till"}) for name in names] == [True, True, False, False]
