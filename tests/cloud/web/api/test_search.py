"""What `q` and the selectors find, and what is told of a removed pod."""

from contextlib import closing

import pytest

from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store.database import open_store
from tests.support.samples.sites import FakeSite, assess, record, removal
from tests.support.web import served

ID, OLD_ID = "4f66ad9a0b2e" + "c" * 52, "77aa01bc23de" + "d" * 52
UID = "0b5c1e52-7a3f-4c1d-9e55-2f6d8a9b0c11"


def networked(name, container_id, *ips, **details):
    change = record(name, **details)
    change["Status"] |= {"podIP": ips[0], "podIPs": [{"ip": ip} for ip in ips], "hostIP": "192.168.1.9"}
    change["Status"]["containerStatuses"][0]["containerID"] = f"docker://{container_id}"
    return change


@pytest.fixture(scope="module")
def client(module_db):
    with closing(open_store(module_db)) as database:
        FakeSite(database, "shop-2").report(record("db"))
        FakeSite(database, "shop-1").report(
            networked("Web-Shop", ID, "10.0.0.7", "172.18.0.3", "fd00::7", labels={"team": "Shop floor"}),
            record("Kasse-Ærø-[1]*", labels={"team": 'Smith, "Jones"'}),
            record("ταμεΙΟΣ"),
            networked("sign", OLD_ID, "10.0.0.8", uid=UID, image="sign:1"),
            networked("sign", OLD_ID, "10.0.0.8", uid=UID, image="sign:2"),
            removal("sign", uid=UID),
            *(record("back"), removal("back"), record("back")),
        )
        label_sites(
            database, {"shop-1": {"city": "Oslo, east", "kind": "big shop"}, "shop-2": {"city": "Oslo"}}
        )
        assess(database)
    with served(module_db) as serving:
        yield serving


@pytest.mark.parametrize(
    ("q", "names"),
    [
        *((q, ["Web-Shop"]) for q in ("web-shop", "  WEB ", "shop web", "uid-Web-Shop", "192.168.1.9")),
        *((q, ["Web-Shop"]) for q in ("10.0.0.7", "172.18.0.3 ", "FD00:0::7", ID[:12], ID[:12].upper(), ID)),
        *((q, ["Kasse-Ærø-[1]*"]) for q in ("æRØ", "kasse-ærø-[1]*", "Ø-[")),
        ("ΤΑΜΕιος", ["ταμεΙΟΣ"]),
        *((q, []) for q in ("fe80::1%eth0", "%", "'; --", "æ(", "æ{2}")),
        *(
            (q, [])
            for q in ("172.18.0.30", "10.0.0.70", "æ*1", "æ.ø", "ø^\\", "_", "web db", "sign", ID[4:16])
        ),
    ],
)
def test_a_search_finds_a_live_pod(client, q, names):
    assert client.column("pods", "name", q=q) == names


@pytest.mark.parametrize("q", ["", "SIGN ", UID, UID.upper(), UID[:8], "10.0.0.8", OLD_ID[:12]])
def test_a_search_finds_a_removed_pod_with_its_last_image(client, q):
    (pod,) = client.api("removed_pods", q=q)["items"]

    assert (pod["name"], pod["uid"], pod["images"]) == ("sign", UID, ["sign:2"])


def test_nodes_and_workloads_are_found_in_any_case(client):
    assert client.column("nodes", "node", q=" SHOP-2 ") == ["shop-2"]
    assert client.column("workloads", "workload", q="ærø") == ["Kasse-Ærø-[1]*"]
    assert client.api("removed_pods", q="web")["total"] == 0


def test_a_change_of_image_shows_at_a_pages_edge_and_a_removal_has_its_image(client):
    pages = [client.api("history", uid=UID, limit=1, offset=offset)["items"] for offset in range(3)]

    assert [(each["removed"], each["previous_images"], each["images"]) for (each,) in pages] == [
        (True, ["sign:2"], ["sign:2"]),
        (False, ["sign:1"], ["sign:2"]),
        (False, None, ["sign:1"]),
    ]


def test_a_value_with_a_space_or_a_comma_can_be_selected(client):
    assert client.column("pods", "name", selector="team=Shop floor") == ["Web-Shop"]
    assert client.column("pods", "name", selector=r'team="Smith, \"Jones\""') == ["Kasse-Ærø-[1]*"]
    assert client.column("nodes", "node", node_selector=['city="Oslo, east"', "kind=big shop"]) == ["shop-1"]
    assert client.column("nodes", "node", node_selector=["city=Oslo", "kind=big shop"]) == []
