import pytest

from podcourier.cloud.forward.plan.addresses import LogEndpoint, address_changes, address_status
from podcourier.cloud.forward.plan.sites import Role, SiteRow
from podcourier.cloud.forward.plan.summaries import ApiNode
from tests.cloud.forward.plan.builders import cases, site

ROW = SiteRow(True, None, 0, 0, "s1", True, ("192.0.2.7", "198.51.100.1"))
BY_IP, BY_NAME = LogEndpoint("198.51.100.1", 10260, True), LogEndpoint("cloud", 10260, False)
CREATED = {"podcourier/created": "true"}


def pointing_at(endpoint, annotations=CREATED, **status):
    metadata = {"uid": "n", "resourceVersion": "1", "annotations": annotations}
    return ApiNode.of(
        {"metadata": metadata, "status": address_status(site(row=ROW), endpoint) | status}, None
    )


@pytest.mark.parametrize("endpoint", [BY_IP, BY_NAME])
def test_whichever_type_the_api_server_prefers_it_finds_the_cloud_first(endpoint):
    addresses = address_status(site(row=ROW), endpoint)["addresses"]
    assert set({each["type"]: each["address"] for each in reversed(addresses)}.values()) == {endpoint.host}
    assert len({tuple(each.values()) for each in addresses}) == len(addresses)  # It refuses a duplicate.


@pytest.mark.parametrize("is_current", [True, False])
@cases(
    ("before", "after"),
    {
        "the flag is added": (None, BY_IP),
        "another process leads": (BY_IP, BY_IP._replace(port=10261)),
        "the address changes": (BY_IP, BY_NAME),
        "the flag goes": (BY_NAME, None),
    },
)
def test_a_created_node_follows_the_flag_whether_or_not_its_site_is_online(before, after, is_current):
    shop = site(row=ROW, is_current=is_current)
    assert address_changes(shop, pointing_at(before), after) == address_status(shop, after)
    assert address_changes(shop, pointing_at(after), after) == {}


@cases(
    ("role", "node"),
    {
        "labelled by hand": (Role.MIRRORING, pointing_at(None, annotations={})),
        "a kubelet has joined as our Node": (Role.STANDING_BY, pointing_at(None)),
        "and is cut off": (Role.STANDING_IN, pointing_at(None)),
    },
)
def test_no_other_node_is_pointed_at_the_cloud(role, node):
    assert address_changes(site(role=role, row=ROW), node, BY_IP) == {}
