"""Which differences between sites' images are a roll-out, on the API."""

import pytest

from tests.support.samples.sites import FakeSite, assess, record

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
}


@pytest.mark.parametrize(("at_a", "at_b", "listed"), CASES.values(), ids=CASES)
def test_the_list_and_the_workload_agree_on_a_roll_out(db, database, serve, at_a, at_b, listed):
    FakeSite(database, "a").report(*at_a)
    FakeSite(database, "b").report(*at_b)
    assess(database)
    client = serve(db)

    rollouts = client.api("rollouts")["items"]
    assert [each["image"] for rollout in rollouts for each in rollout["images"]] == listed
    containers = client.api("workload", workload="till")["containers"]
    rolling = [each["images"] for each in containers if each["rolling_out"]]
    assert [{node for each in images for node in each["nodes"]} for images in rolling] == [{"a", "b"}] * bool(
        listed
    )


def test_each_build_of_a_tag_is_named_and_counted(db, database, serve):
    for node, build in (("a", A), ("b", B), ("c", A)):
        FakeSite(database, node).report(till("till:latest", build))
    client = serve(db)

    [images] = client.column("rollouts", "images")
    assert [(each["image_id"], each["pods"]) for each in images] == [(B, 1), (A, 2)]
    [image] = client.api("workload", workload="till")["containers"][0]["images"]
    assert image["several_builds"] and [each["nodes"] for each in image["builds"]] == [["a", "c"], ["b"]]
