"""A watch can lag behind the answers to the forwarder's own writes."""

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


@pytest.mark.parametrize("edit", [{}, {"activeDeadlineSeconds": 5}])
def test_an_edit_just_before_a_status_patch_is_noticed_though_the_answer_has_no_spec(sqlite_database, edit):
    cache = SiteCache(ForwardSettings(None), sqlite_database, Stats(), 0)
    view, site = ClusterView(cache), cache.site("shop")
    view.wrote_pod(site, POS, _mirror(1))
    view.wrote_pod(site, POS, {key: value for key, value in _mirror(3).items() if key != "spec"})
    for version in (2, 3):
        view._on_pod(_mirror(version, **edit), listed=False)
    assert site.api_pods[POS].version == 3
    assert (site.api_pods[POS].spec_hash is None) == bool(edit)
