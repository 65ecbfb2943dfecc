"""A watch can lag behind, or be ahead of, the answers to the forwarder's own writes."""

import asyncio

import pytest

from podcourier.cloud.forward.cache.cluster_view import ClusterView
from podcourier.cloud.forward.cache.site_cache import SiteCache
from podcourier.cloud.forward.plan.mirror import mirror_of
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.process.stats import Stats
from tests.cloud.forward.plan.builders import POS, RECORD


def _mirror(version, **spec):
    """It has no `generation`, as before Kubernetes 1.33."""
    pod = mirror_of("shop", POS, RECORD)
    metadata = pod["metadata"] | {"uid": "mirror-uid", "resourceVersion": str(version)}
    return {"metadata": metadata, "spec": pod["spec"] | spec, "status": RECORD["Status"]}


def _object(version):
    return {"metadata": {"name": "shop", "uid": "its-uid", "resourceVersion": str(version)}}


@pytest.fixture
def cache(sqlite_database):
    return SiteCache(ForwardSettings(None), sqlite_database, Stats(), 0)


@pytest.mark.parametrize("edit", [{}, {"activeDeadlineSeconds": 5}])
def test_an_edit_just_before_a_status_patch_is_noticed_though_the_answer_has_no_spec(cache, edit):
    view, site = ClusterView(cache), cache.site("shop")
    view.wrote_pod(site, POS, _mirror(1))
    view.wrote_pod(site, POS, {key: value for key, value in _mirror(3).items() if key != "spec"})
    for version in (2, 3):
        view._on_pod(_mirror(version, **edit), listed=False)
    assert site.api_pods[POS].version == 3
    assert (site.api_pods[POS].spec_hash is None) == bool(edit)


@pytest.mark.parametrize(
    "delete",
    [lambda watch: watch.on_delete(_object(2)), lambda watch: watch.prune(set())],
    ids=["event", "list"],
)
@pytest.mark.parametrize("kind", ["node", "lease"])
def test_an_answer_that_comes_after_the_deletion_brings_nothing_back(cache, kind, delete):
    """Else each later write would be a patch of what is gone, and it would never be created again."""
    view, site = ClusterView(cache), cache.site("shop")
    watch, wrote = getattr(view, f"{kind}s"), getattr(view, f"wrote_{kind}")

    async def hear():
        watch.on_update(_object(1), False)
        delete(watch)
        wrote(site, _object(1))

    asyncio.run(hear())
    assert getattr(site, kind) is None


@pytest.mark.parametrize("kind", ["node", "lease"])
def test_answers_count_again_for_what_was_created_while_a_list_was_read(cache, kind):
    view, site = ClusterView(cache), cache.site("shop")
    watch, wrote = getattr(view, f"{kind}s"), getattr(view, f"wrote_{kind}")

    async def hear():
        wrote(site, _object(1))
        watch.prune(set())
        watch.on_update(_object(1), False)
        wrote(site, _object(2))

    asyncio.run(hear())
    assert getattr(site, kind).version == 2


def test_answers_for_a_pod_that_a_list_lacks_count_only_once_the_watch_shows_it(cache):
    view, site = ClusterView(cache), cache.site("shop")
    view.wrote_pod(site, POS, _mirror(1))
    view.pods.prune(set())
    view.wrote_pod(site, POS, _mirror(2))
    assert POS not in site.api_pods
    view.pods.on_update(_mirror(2), False)
    view.wrote_pod(site, POS, _mirror(3))
    assert site.api_pods[POS].version == 3
