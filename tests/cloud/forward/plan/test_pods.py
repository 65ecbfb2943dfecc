from podcourier.cloud.forward.plan import pods
from podcourier.cloud.forward.plan.mirror import TERMINATING_GRACE_S
from podcourier.cloud.forward.plan.sites import Role
from podcourier.cloud.forward.plan.steps import Done, Recheck, Write, deletion
from podcourier.cloud.forward.plan.summaries import ApiPod
from tests.cloud.forward.plan.builders import (
    DIGEST,
    NOW,
    POS,
    RECORD,
    cases,
    deleting,
    described,
    mirror,
    node,
    real_pod,
    site,
)
from tests.cloud.forward.records import DELETING, with_pod, with_status
from tests.support.samples.sites import record

WRITE = "may need a write"
CREATE, DELETE = f"create mirror {POS}", f"delete mirror {POS}"
PATCH = f"patch the status of pod {POS} (Running)"
FINISH = f"finish deleting pod {POS}"
SHOWN_TERMINATING = deleting(TERMINATING_GRACE_S)
DELETED = real_pod(**deleting(30))
STANDING_IN = {"role": Role.STANDING_IN, "has_all_pods": True}
TERMINATING = with_pod(RECORD, DELETING)


def offline(observed, **fields):
    return site(observed, is_current=False, forwarded=True, **fields)


def plan(shop, of=RECORD, closing=(), patched=False, digest=DIGEST):
    desired = pods.DesiredPod.of(shop, POS, digest, of)
    return pods.plan_pod(shop, shop.pods["uid-pos"], desired, closing, patched, NOW)


@cases(
    ("shop", "expected"),
    {
        "new pod": (site(), WRITE),
        "not compared yet": (site(mirror()), WRITE),
        "no Node": (site(real_pod(), Role.NO_NODE), None),
        "its kubelet reports": (site(real_pod(), Role.STANDING_BY), Done(DIGEST)),
        "orphaned mirror": (site(mirror(), stored=False), WRITE),
        "mirror on an unlabelled Node": (site(mirror(), Role.NO_NODE, stored=False), None),
        "mirror of a forgotten site": (site(mirror(), Role.NO_NODE, stored=False, forgotten=True), WRITE),
        "gone on both sides": (site(stored=False), Done()),
        "unreported, ready": (site(real_pod(), stored=False), WRITE),
        "unreported, not ready": (site(real_pod({}), stored=False), Done()),
        "unreported, being deleted": (site(real_pod({}, **deleting(30)), stored=False), WRITE),
        "unreported, its kubelet reports": (site(real_pod(), Role.STANDING_BY, stored=False), Done()),
        "offline, never forwarded": (site(mirror(), is_current=False), WRITE),
        "offline, edited": (offline(mirror(status={})), None),
        "offline, mirror missing": (offline(None), WRITE),
        "offline, in its grace period": (offline(mirror(**deleting(30, left_s=12))), Recheck(12)),
        "offline, past its grace period": (offline(mirror(**deleting(30, left_s=0))), WRITE),
        "offline, shown as Terminating": (offline(mirror(**SHOWN_TERMINATING)), None),
        "offline, Node marked by us": (offline(mirror(), node=node("Unknown", "SiteOffline")), WRITE),
    },
)
def test_triage(shop, expected):
    assert pods.triage(shop, POS, (), NOW.timestamp()) == expected


@cases(
    ("shop", "of", "expected"),
    {
        "no mirror": (site(), RECORD, CREATE),
        "new mirror": (site(mirror(status={})), RECORD, PATCH),
        "label added by hand": (site(mirror(labels={"app": "pos"})), RECORD, PATCH),
        "real pod, standing in": (site(real_pod({}), Role.STANDING_IN), RECORD, PATCH),
        "real pod, standing by": (site(real_pod({}), Role.STANDING_BY), RECORD, None),
        "mirror of an older pod": (site(mirror(record("pos", uid="older"))), RECORD, DELETE),
        "new image": (site(mirror()), record("pos", image="shop/pos:2"), DELETE),
        "deleted by hand": (site(mirror(**deleting(30))), RECORD, DELETE),
        "finalizer": (site(mirror(**deleting(0, finalizers=["a/b"]))), RECORD, f"release mirror {POS}"),
        "terminating": (site(mirror()), TERMINATING, f"show mirror {POS} as Terminating"),
        "stopped terminating": (site(mirror(**SHOWN_TERMINATING)), RECORD, DELETE),
    },
)
def test_the_next_write(shop, of, expected):
    assert described(plan(shop, of)) == expected


@cases(
    ("observed", "of", "patched"),
    {
        "equal": (mirror(), RECORD, False),
        "the server dropped part of the patch": (mirror(status={}), RECORD, True),
        "terminating": (mirror(**SHOWN_TERMINATING), TERMINATING, False),
        "finished and terminating": (mirror(), with_status(TERMINATING, phase="Failed"), True),
    },
)
def test_a_synced_pod_is_done_and_then_passes_triage_without_the_store(observed, of, patched):
    shop = site(observed)
    done = plan(shop, of, patched=patched)
    shop.pods["uid-pos"].synced_hash = done.synced_hash
    assert done.digest == DIGEST and pods.triage(shop, POS, (), 0) == Done(DIGEST)


def test_a_record_that_is_not_the_cached_one_is_not_remembered_as_synced():
    assert plan(site(mirror()), digest=DIGEST + 1) == Done(DIGEST + 1)


def test_a_late_status_does_not_make_a_pod_ready_on_an_unready_node():
    shop = site(mirror(), is_current=False, node=node("Unknown"))
    assert plan(shop).body["status"]["conditions"] == [{"type": "Ready", "status": "False"}]
    assert plan(shop, patched=True) == Done(DIGEST)


def test_a_real_pod_with_a_mirrors_annotations_is_not_deleted():
    copy = real_pod(annotations={"podcourier/uid": "uid-old", "podcourier/pod": "shop/default/pos"})
    assert pods.plan_removed(site(copy, stored=False), POS, copy, (), NOW) is None


@cases(
    ("fields", "is_raised"),
    {
        "current": ({}, True),
        "stale": ({"is_current": False}, False),
        "its kubelet is not ready": ({"node": node("False", kubelet="v1.34.0")}, False),
    },
)
def test_a_real_pod_becomes_ready_only_on_a_ready_node_of_a_current_site(fields, is_raised):
    write = plan(site(real_pod({}), Role.STANDING_IN, **fields))
    assert write.body["status"]["conditions"][0]["status"] == str(is_raised)
    assert write.body["metadata"]["resourceVersion"] == "1"


def test_a_real_pod_that_is_being_deleted_does_not_become_ready():
    write = plan(site(real_pod({}, **deleting(30)), Role.STANDING_IN))
    assert write.body["status"]["conditions"][0]["status"] == "False"


def test_a_real_pod_that_the_site_cannot_read_is_left_as_it_is():
    unknown = with_status(RECORD, conditions=[{"type": "Ready", "status": "Unknown", "reason": "Unreadable"}])
    assert plan(site(real_pod(), Role.STANDING_IN), unknown) == Done(DIGEST)


def test_a_terminating_mirror_does_not_block_the_deletion_of_its_namespace():
    shop = offline(mirror(**SHOWN_TERMINATING))
    assert pods.pods_blocking_namespace(shop, "mirrors") == [shop.pods["uid-pos"]]
    assert pods.pods_blocking_namespace(shop, "mirror") == []
    assert pods.triage(shop, POS, {"mirrors"}, NOW.timestamp()) == WRITE
    assert described(plan(shop, TERMINATING, {"mirrors"})) == DELETE


@cases(
    ("observed", "removed", "fields", "expected"),
    {
        "mirror": (mirror(), False, {}, DELETE),
        "never reported": (real_pod(), False, {"has_all_pods": True}, None),
        "removed": (real_pod(), True, {}, f"mark pod {POS} not ready"),
        "removed, not ready": (real_pod({}), True, {}, None),
        "deleting, removed": (DELETED, True, {}, FINISH),
        "deleting, absent": (DELETED, False, {"has_all_pods": True}, FINISH),
        "deleting, absent, a kubelet ran it": (DELETED, False, STANDING_IN, Recheck(2)),
        "deleting, absent, no kubelet ran it": (real_pod({}, **deleting(30)), False, STANDING_IN, FINISH),
        "deleting, unknown": (DELETED, False, {}, Recheck(2)),
        "deleting, offline": (DELETED, False, {"has_all_pods": True, "is_current": False}, Recheck(2)),
        "only finalizers left": (real_pod(**deleting(0)), True, {}, None),
    },
)
def test_a_pod_that_the_store_lacks(observed, removed, fields, expected):
    shop = site(observed, stored=False, **fields)
    reported = {("shop", observed.site_uid)} if removed else set()
    assert described(pods.plan_removed(shop, POS, observed, reported, NOW)) == expected


def test_a_pods_removal_is_not_applied_to_a_newer_pod_of_its_name():
    newer = real_pod(uid="newer")
    assert pods.plan_removed(site(newer, stored=False), POS, newer, {("shop", "uid-pos")}, NOW) is None


@cases(
    ("grace_s", "metadata", "expected"),
    {
        "a Status": (0, {}, True),
        "its last state": (0, {"uid": "u"}, True),
        "finalizers remain": (0, {"uid": "u", "finalizers": ["a/b"]}, False),
        "a grace period runs": (30, {"uid": "u", "deletionGracePeriodSeconds": 30}, False),
        "the server cut the grace period": (30, {"uid": "u", "deletionGracePeriodSeconds": 0}, True),
    },
)
def test_whether_a_deletions_answer_means_that_the_pod_is_gone(grace_s, metadata, expected):
    assert (pods.pod_after(deletion("/", "u", "delete", grace_s), {"metadata": metadata}) is None) is expected


@cases(
    ("metadata", "expected"),
    {"unedited": ({}, Done), "its spec was edited meanwhile": ({"generation": 2}, Write)},
)
def test_the_metadata_alone_tells_what_a_mirrors_patch_left(metadata, expected):
    crashed, before = record("pos", waiting="CrashLoopBackOff"), mirror()
    patch = plan(site(before), crashed)
    assert patch.metadata_only
    answer = {"metadata": patch.body["metadata"] | {"resourceVersion": "3"} | metadata}
    after = ApiPod.of(pods.pod_after(patch, answer), before)
    assert not after.ready
    assert isinstance(plan(site(after), crashed), expected)
