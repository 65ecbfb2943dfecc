import pytest

from podcourier_schemas.health.images import ContainerImage, parse_image, running_images

ONE, OTHER = "sha256:" + "1a" * 32, "sha256:" + "2b" * 32


@pytest.mark.parametrize(
    ("text", "in_full"),
    [
        ("redis", "docker.io/library/redis:latest"),
        ("index.docker.io/redis:7", "docker.io/library/redis:7"),
        ("shop/till", "docker.io/shop/till:latest"),
        ("localhost/till", "localhost/till:latest"),
        ("Registry.example:5000/till", "registry.example:5000/till:latest"),
        ("till:5000", "docker.io/library/till:5000"),
        (f"docker-pullable://redis@{ONE}", f"docker.io/library/redis@{ONE}"),
        (f"redis:7@{ONE}", f"docker.io/library/redis:7@{ONE}"),
        (ONE.removeprefix("sha256:"), ONE),
        ("", ""),
    ],
)
def test_a_reference_in_full(text, in_full):
    assert str(parse_image(text)) == in_full


def test_a_container_runs_an_image_by_its_tag_or_by_its_digest():
    container = ContainerImage("cache", "docker.io/library/redis:latest", f"docker.io/library/redis@{ONE}")
    assert all(map(container.runs, ["redis", "redis:latest", f"mirror.example/redis:7@{ONE}", ONE]))
    assert not any(map(container.runs, ["redis:7", f"redis:latest@{OTHER}", "shop/redis"]))


def test_the_images_are_those_that_run_and_the_spec_only_fills_gaps():
    spec = {
        "containers": [{"name": "app", "image": "till:2"}, {"name": "db", "image": "db:9"}],
        "initContainers": [{"name": "setup"}, {"name": "proxy", "restartPolicy": "Always"}],
    }
    status = {
        "containerStatuses": [{"name": "app", "image": "till:1"}, {"name": "db", "image": ONE}],
        "initContainerStatuses": [
            {"name": "setup", "image": "setup:1"},
            {"name": "proxy", "image": "proxy:3"},
        ],
    }
    assert running_images(status, {"spec": spec}) == ("till:1", "db:9", "proxy:3")
    assert running_images({"phase": "Pending"}, {"spec": spec}) == ("till:2", "db:9")


def test_a_static_pod_runs_its_specs_image_whichever_tag_the_runtime_names():
    spec = {"nodeName": "edge-1", "containers": [{"name": "app", "image": "till:2"}]}
    pod = {"metadata": {"ownerReferences": [{"kind": "Node", "name": "edge-1"}]}, "spec": spec}
    assert running_images({"containerStatuses": [{"name": "app", "image": "till:1"}]}, pod) == ("till:2",)
