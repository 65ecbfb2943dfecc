"""A reported status, a manifest and the runtime as each of them changes, fails or lags."""

from dataclasses import replace

import pytest

from podcourier.edge.pods.registry import Registry
from podcourier.edge.pods.runtime.model import RuntimePod
from podcourier.edge.pods.seen_pod import SeenPod, seen_pod
from tests.edge.pods.test_status_rules import NOW, START, exited, runs
from tests.edge.sources.samples import columns, pod

FILE, CRI = 0, 1


def in_the_cri(name, *containers, uid=None):
    runtime = RuntimePod(containers, START, sandbox_ready=True)
    return SeenPod(uid or f"uid-{name}", "shop", name, runtime=runtime, is_static=True)


def manifest(name, container="app", image="nginx:1"):
    spec = {"containers": [{"name": container, "image": image}]}
    return seen_pod({"metadata": {"name": name, "namespace": "shop"}, "spec": spec})


def reported(restarts=0, **status):
    whole = pod(**status)
    whole["spec"]["restartPolicy"] = "Never"
    whole["status"]["containerStatuses"][0] |= {
        "restartCount": restarts,
        "containerID": f"cri://app{restarts}",
    }
    return seen_pod(whole)


def after(registry, source, *pods, whole=True):
    (registry.replace if whole else registry.update)(source, {each.uid: each for each in pods})
    registry.merge(NOW)
    return dict(registry.records)


def site(files, containers):
    registry = Registry(2, {}, reports_manifests=False)
    registry.replace(FILE, {each.uid: each for each in files})
    after(registry, CRI, *containers)
    return registry


def images(records):
    return {uid: record["Pod"]["spec"]["containers"][0]["image"] for uid, record in records.items()}


def test_a_corrected_status_is_kept_while_the_runtime_fails_until_the_reported_one_changes():
    registry = site([reported()], [in_the_cri("web", exited("app", 1))])
    failed = dict(registry.records)
    assert failed["uid-web"]["Status"]["phase"] == "Failed"
    assert after(registry, CRI, whole=False) == failed
    assert after(registry, FILE, reported()) == failed
    newer = after(registry, FILE, reported(restarts=1))
    assert columns(newer["uid-web"]) == ("1/1", "Running", 1)
    assert after(registry, FILE, whole=False) == newer


def test_a_runtime_with_a_partial_reading_counts_for_the_pods_in_it():
    registry = site([reported()], [in_the_cri("web", runs("app"))])
    records = after(registry, CRI, in_the_cri("web", exited("app", 1)), whole=False)
    assert records["uid-web"]["Status"]["phase"] == "Failed"


def test_after_a_restart_with_the_runtime_failing_only_a_status_that_lags_is_ignored():
    known = site([reported()], [in_the_cri("web", exited("app", 1))]).records
    registry = Registry(2, known)
    assert after(registry, FILE, reported()) == known
    assert after(registry, CRI, whole=False) == known
    assert columns(after(registry, CRI)["uid-web"]) == ("1/1", "Running", 0)
    assert columns(after(Registry(2, known), FILE, reported(restarts=1))["uid-web"]) == ("1/1", "Running", 1)


@pytest.mark.parametrize("container", ["app", "renamed"])
def test_an_edited_manifest_is_for_the_next_uid(container):
    old = in_the_cri("web-till", runs("app", image="docker.io/library/nginx:1"))
    registry = site([manifest("web")], [old])
    before = dict(registry.records)
    assert after(registry, FILE, manifest("web", container, "nginx:2")) == before
    new = in_the_cri("web-till", runs(container, image="docker.io/library/nginx:2"), uid="next")
    assert images(after(registry, CRI, new)) == {"next": "nginx:2"}


def test_a_uid_that_is_seen_before_its_manifests_edit_gets_the_new_spec_after_all():
    registry = site(
        [manifest("web")], [in_the_cri("web-till", runs("app", image="docker.io/library/nginx:2"))]
    )
    assert images(after(registry, FILE, manifest("web", image="nginx:2"))) == {"uid-web-till": "nginx:2"}


@pytest.mark.parametrize("container", ["app", "postgres"])
def test_a_pod_whose_manifest_is_removed_does_not_take_its_neighbours(container):
    running = [in_the_cri("web-till", runs("app")), in_the_cri("web-db-till", runs(container))]
    registry = site([manifest("web"), manifest("web-db", container, "postgres")], running)
    before = dict(registry.records)
    assert after(registry, FILE, manifest("web")) == before
    assert "spec" not in site([manifest("web")], running).records["uid-web-db-till"]["Pod"]


@pytest.mark.parametrize("uid", ["one", "other"])
def test_an_event_does_not_move_a_manifest_between_namesakes_of_the_same_age(uid):
    namesakes = [in_the_cri("web-till", runs("app"), uid=each) for each in ("one", "other")]
    registry = site([manifest("web")], namesakes)
    registry.amend(CRI, {uid: in_the_cri("web-till", exited("app", 1), uid=uid)})
    assert list(registry.merge(NOW)) == [uid]
    assert sum("spec" in record["Pod"] for record in registry.records.values()) == 1


def test_a_prefix_of_the_name_is_not_enough_to_join_a_static_pod():
    cache = in_the_cri("web-cache-till", runs("redis"))
    assert "spec" not in site([manifest("web")], [cache]).records[cache.uid]["Pod"]

    cache = in_the_cri("web-cache-till", runs("app"))
    with_a_status = replace(manifest("web"), status={"phase": "Running"})
    assert len(site([with_a_status], [cache]).records) == 2

    registry = Registry(2, {})
    after(registry, FILE, manifest("web"))
    assert len(after(registry, CRI, replace(cache, pod={"spec": {"nodeName": "till"}}))) == 2


def test_a_manifest_is_not_a_separate_pod_while_its_pods_source_is_unread():
    known = site([manifest("web")], [in_the_cri("web-till", runs("app"))]).records
    registry = Registry(2, known)

    def names(records):
        return {record["Name"] for record in records.values()}

    assert names(after(registry, FILE, manifest("web"), manifest("db"))) == {"web-till", "db"}
    assert names(after(registry, CRI)) == {"web", "db"}
