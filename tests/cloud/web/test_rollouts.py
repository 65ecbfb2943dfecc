"""Which differences between sites' images are a roll-out, on the API."""

from contextlib import closing

import pytest

from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store.database import open_store
from tests.support.samples.sites import FakeSite, assess, record
from tests.support.web import served

A, B = "sha256:" + "a" * 64, "sha256:" + "b" * 64


def till(image, image_id="", name="till", container="app", **details):
    change = record(name, image=image, **details)
    change["Pod"]["spec"]["containers"][0]["name"] = container
    change["Status"]["containerStatuses"][0] |= {"name": container, "imageID": image_id}
    return change


def static(node, image):
    change = till(image, name=f"till-{node}")
    change["Pod"]["metadata"]["ownerReferences"] = [{"kind": "Node", "name": node}]
    change["Pod"]["spec"]["nodeName"] = node
    return change


def compose(project, image):
    labels = {"com.docker.compose.service": "till"}
    return till(
        image, name=f"{project}-till-1", container=f"{project}-till-1", namespace=project, labels=labels
    )


def finished(image, **status):
    change = till(image, name="till", uid=f"old-{status['phase']}", waiting="Gone")
    change["Status"] |= status
    return change


def web_and_worker(web, worker):
    change, other = till(web, container="web"), till(worker, container="worker")
    change["Pod"]["spec"]["containers"] += other["Pod"]["spec"]["containers"]
    change["Status"]["containerStatuses"] += other["Status"]["containerStatuses"]
    return change


def pulling(change, position, image):
    """Its spec names a new image, while the old one still runs."""
    change["Pod"]["spec"]["containers"][position]["image"] = image
    return change


ENDED = [finished("till:1", phase="Failed", reason="Evicted"), finished("till:1", phase="Succeeded")]
# The pods of sites a and b, and the images that the roll-out lists.
CASES = {
    "evicted and finished pods": ([*ENDED, till("till:2")], [till("till:2")], []),
    "static pods": ([static("a", "till:9")], [static("b", "till:10")], ["till:10", "till:9"]),
    "compose projects": (
        [compose("north", "till:1")],
        [compose("south", "docker.io/library/till:2")],
        ["docker.io/library/till:2", "till:1"],
    ),
    "two builds of latest": ([till("till", A)], [till("till:latest", B)], ["till:latest", "till"]),
    "two digests of latest": ([till("till", f"till@{A}")], [till("till", f"till@{B}")], ["till", "till"]),
    "one digest, spelled two ways": (
        [till("till", f"docker-pullable://till@{A}")],
        [till("till", f"docker.io/library/till@{A}")],
        [],
    ),
    "an id beside a digest": ([till("till", A)], [till("till", f"till@{B}")], []),
    "no id yet": ([till("till", A)], [till("till")], []),
    "two tags of one build": ([till("till:2", A)], [till("till:latest", A)], []),
    "two repositories": ([till("postgres:16")], [till("mysql:8")], []),
    "two tags in each pod": ([web_and_worker("x:web", "x:job")], [web_and_worker("x:web", "x:job")], []),
    "one of two tags in a pod": (
        [web_and_worker("x:web2", "x:job")],
        [web_and_worker("x:web1", "x:job")],
        ["x:web2", "x:web1"],
    ),
    "one of two containers that shared a tag": (
        [web_and_worker("x:2", "x:1")],
        [web_and_worker("x:1", "x:1")],
        ["x:2", "x:1"],
    ),
    "a new image that is still pulled": (
        [pulling(till("till:1"), 0, "till:2")],
        [till("till:2")],
        ["till:2", "till:1"],
    ),
    "a pull beside another tag": (
        [pulling(web_and_worker("x:web", "x:job1"), 1, "x:job2")],
        [web_and_worker("x:web", "x:job1")],
        ["x:job2", "x:job1"],
    ),
}
BUILDS = {"shop-10": A, "shop-3": B, "shop-9": A}


@pytest.fixture(scope="module")
def client(module_db):
    """Each case has two sites of its own, with its name as their label."""
    labels = {node: {"case": "builds"} for node in BUILDS}
    with closing(open_store(module_db)) as database:
        for number, (case, (at_a, at_b, _)) in enumerate(CASES.items()):
            for node, pods in ((f"a{number}", at_a), (f"b{number}", at_b)):
                FakeSite(database, node).report(*pods)
                labels[node] = {"case": case}
        for node, build in BUILDS.items():
            FakeSite(database, node).report(till("till:latest", build))
        label_sites(database, labels)
        assess(database)
    with served(module_db) as serving:
        yield serving


@pytest.mark.parametrize("case", CASES)
def test_the_list_and_the_workload_agree_on_a_roll_out(client, case):
    listed, sites = CASES[case][2], f'case="{case}"'

    rollouts = client.column("rollouts", "images", node_selector=sites)
    assert [(each["image"], each["pods"]) for images in rollouts for each in images] == [
        (image, 1) for image in listed
    ]
    containers = client.api("workload", workload="till", node_selector=sites)["containers"]
    rolling = [image for each in containers if each["rolling_out"] for image in each["images"]]
    assert sorted(node[0] for image in rolling for node in image["nodes"]) == (["a", "b"] if listed else [])


def test_each_build_of_a_tag_is_named_with_its_sites_in_natural_order(client):
    [images] = client.column("rollouts", "images", node_selector="case=builds")
    assert [(each["image_id"], each["pods"]) for each in images] == [(B, 1), (A, 2)]
    [image] = client.api("workload", workload="till", node_selector="case=builds")["containers"][0]["images"]
    assert image["several_builds"] and image["nodes"] == ["shop-3", "shop-9", "shop-10"]
    assert [each["nodes"] for each in image["builds"]] == [["shop-9", "shop-10"], ["shop-3"]]
