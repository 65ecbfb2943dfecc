from dataclasses import replace

import pytest

from podcourier.cloud.forward.plan.nodes import next_lease_check, plan_lease, plan_node
from podcourier.cloud.forward.plan.sites import Role, SiteRow
from podcourier.cloud.forward.plan.steps import Recheck
from podcourier.cloud.forward.plan.summaries import ApiNode
from tests.cloud.forward.plan.builders import NOW, cases, described, lease, node, site


def created(**metadata):
    """The Node as the forwarder creates it."""
    body = plan_node(site(role=Role.NO_NODE), True, NOW, 0).body
    body["metadata"] |= {"uid": "n", "resourceVersion": "1", **metadata}
    return ApiNode.of(body, None)


def kubelets(*statuses, **metadata):
    """A kubelet's Node whose Ready condition has had these statuses."""
    seen = None
    for status in statuses:
        item = {
            "metadata": {"uid": "n", "resourceVersion": "1", **metadata},
            "spec": {"taints": [{"key": "podcourier/stand-in", "value": "true", "effect": "NoSchedule"}]},
            "status": {
                "conditions": [{"type": "Ready", "status": status}],
                "nodeInfo": {"kubeletVersion": "v1"},
            },
        }
        seen = ApiNode.of(item, seen)
    return site(role=Role.STANDING_IN, node=seen)


NOTED = {"annotations": {"podcourier/kubelet-not-ready": "true"}}
NOTE = "note whether the kubelet of Node shop was ready"
READY = "patch the status of Node shop (Ready)"
GONE = SiteRow(False, "offline", 0, 0, "s1", True, ())
UNREADY = site(role=Role.STANDING_BY, node=node("False", kubelet="v1"), lease_changed_at=0)
OFFLINE = site(node=created(), is_current=False, lease_changed_at=0)


@cases(
    ("its_node", "its_lease", "role"),
    {
        "no Node": (None, lease(by_us=True), Role.NO_NODE),
        "labelled by hand": (node(), None, Role.MIRRORING),
        "we renew": (node(), lease(by_us=True), Role.MIRRORING),
        "our Node, its Lease edited": (created(), lease(by_us=False), Role.MIRRORING),
        "a kubelet's version": (node(kubelet="v1.34.0"), None, Role.STANDING_BY),
        "another renews": (node(), lease(by_us=False), Role.STANDING_BY),
        "we renew for a kubelet": (node(), lease(by_us=True, stand_in=True), Role.STANDING_IN),
    },
)
def test_the_role_follows_from_the_node_and_the_lease(its_node, its_lease, role):
    assert site(node=its_node, lease=its_lease).role is role


@cases(
    ("shop", "monotonic", "expected"),
    {
        "missing": (site(node=None), 0, "create Node shop"),
        "missing, offline": (site(node=None, is_current=False, row=GONE), 0, None),
        "in sync": (site(node=created()), 0, Recheck(150)),
        "a label removed": (site(node=created(labels={})), 0, "patch the taints and labels of Node shop"),
        "back online": (site(node=node("Unknown")), 0, "patch the status of Node shop (Ready)"),
        "standing by": (site(role=Role.STANDING_BY), 0, Recheck(150)),
        "standing in": (site(role=Role.STANDING_IN), 0, "patch the taints and labels of Node shop"),
        "offline 45 s": (OFFLINE, 45, Recheck(15)),
        "offline 60 s": (OFFLINE, 60, "mark Node shop not ready"),
        "offline, not ours": (site(is_current=False), 60, None),
        "stale, and we made it ready": (
            site(node=node(reason="SiteOnline"), is_current=False),
            60,
            "mark Node shop not ready",
        ),
        "stale, and its kubelet made it ready": (replace(kubelets("True"), is_current=False), 600, None),
        "its kubelet is not ready": (UNREADY, 20, Recheck(2)),
        "and is cut off": (UNREADY, 22, NOTE),
        "standing in over Ready=False": (kubelets("False", **NOTED), 0, Recheck(150)),
        "a controller has overwritten it": (kubelets("False", "Unknown"), 0, NOTE),
        "and the cloud has restarted": (kubelets("Unknown", **NOTED), 0, Recheck(150)),
        "the kubelet was ready again": (kubelets("False", "True", "Unknown"), 0, READY),
        "the note is out of date": (kubelets("True", **NOTED), 0, NOTE),
        "forgotten": (site(node=created(), is_current=False, forgotten=True), 0, "delete Node shop"),
        "forgotten, not ours": (site(is_current=False, forgotten=True), 0, None),
    },
)
def test_the_next_step_for_a_node(shop, monotonic, expected):
    assert described(plan_node(shop, True, NOW, monotonic)) == expected


def test_the_node_of_a_site_whose_rows_are_stale_is_created_not_ready():
    stuck = SiteRow(True, "stuck", 0, NOW.timestamp() + 60, "s1", True, ())
    ready = plan_node(site(node=None, is_current=False, row=stuck), True, NOW, 0).body["status"][
        "conditions"
    ][-1]
    assert (ready["type"], ready["status"]) == ("Ready", "Unknown") and "stuck" in ready["message"]


@cases(
    ("shop", "due_at"),
    {
        "10 s after our renewal": (site(lease=lease(by_us=True), lease_renewed_at=100), 110),
        "after a kubelet's two missed renewals": (site(role=Role.STANDING_BY, lease_changed_at=100), 122),
    },
)
def test_a_lease_is_renewed_when_it_is_due(shop, due_at):
    assert plan_lease(shop, NOW, due_at - 1) is None and next_lease_check(shop, due_at - 1) == Recheck(1)
    assert plan_lease(shop, NOW, due_at).method == "PATCH"


@pytest.mark.parametrize("shop", [site(is_current=False), site(node=None)])
def test_no_lease_is_kept_for_an_offline_site_or_without_a_node(shop):
    assert plan_lease(shop, NOW, 1000) is None and next_lease_check(shop, 1000) is None
