"""Sites and cluster objects for the plan's tests, built as the cache builds them."""

from datetime import UTC, datetime, timedelta

import pytest

from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.mirror import mirror_of
from podcourier.cloud.forward.plan.sites import Role, Site, SitePod, SiteRow
from podcourier.cloud.forward.plan.steps import Write
from podcourier.cloud.forward.plan.summaries import ApiLease, ApiNode, ApiPod
from podcourier_schemas.times import format_time
from tests.support.samples.sites import record

NOW = datetime(2026, 1, 1, tzinfo=UTC)
POS = "mirrors/pos"
DIGEST = 7
RECORD = record("pos")


def cases(arguments, table):
    """Parametrize a test with the table's values, and name each case by its key."""
    return pytest.mark.parametrize(arguments, list(table.values()), ids=list(table))


def described(step):
    return step.description if isinstance(step, Write) else step


def deleting(grace_s, left_s=None, **metadata):
    due = NOW + timedelta(seconds=grace_s if left_s is None else left_s)
    return {"deletionTimestamp": format_time(due), "deletionGracePeriodSeconds": grace_s, **metadata}


def mirror(of=RECORD, status=None, **metadata):
    pod = mirror_of("shop", POS, of)
    pod["metadata"] |= {"uid": "mirror-uid", "resourceVersion": "1", **metadata}
    return ApiPod.of(pod | {"status": of["Status"] if status is None else status}, None)


def real_pod(status=RECORD["Status"], spec=RECORD["Pod"]["spec"], **metadata):
    metadata = {"uid": RECORD["UID"], "resourceVersion": "1", **metadata}
    return ApiPod.of({"metadata": metadata, "spec": spec, "status": status}, None)


def node(ready="True", reason=None, kubelet=None, **metadata):
    status = {
        "conditions": [{"type": "Ready", "status": ready, "reason": reason}],
        "nodeInfo": {"kubeletVersion": kubelet},
    }
    return ApiNode.of({"metadata": {"uid": "n", "resourceVersion": "1", **metadata}, "status": status}, None)


def lease(by_us, stand_in=False):
    annotations = {names.RENEWED_ANNOTATION: "1"} if by_us else {}
    annotations |= {names.STAND_IN: "true"} if stand_in else {}
    metadata = {"uid": "l", "resourceVersion": "1", "annotations": annotations}
    return ApiLease.of({"metadata": metadata, "spec": {"renewTime": "1"}})


def site(observed=None, role=Role.MIRRORING, stored=True, forwarded=False, has_all_pods=False, **fields):
    """The site `shop`. The store has its pod `pos` if `stored`, and the cluster has `observed` for it."""
    usual = {"is_current": True, "row": SiteRow(True, None, 0, NOW.timestamp() + 60, "s1", has_all_pods, ())}
    if role is Role.MIRRORING:
        usual |= {"node": node()}
    elif role is not Role.NO_NODE:
        stands_in = role is Role.STANDING_IN
        usual |= {"node": node(kubelet="v1.34.0"), "lease": lease(stands_in, stands_in)}
    made = Site("shop", node_missing_since=0, **usual | fields)
    if stored:
        made.pods[RECORD["UID"]] = made.mirrored[POS] = SitePod(RECORD["UID"], DIGEST, POS, forwarded)
    if observed:
        made.api_pods[POS] = observed
        made.real = {} if observed.is_mirror else {observed.site_uid: POS}
    return made
