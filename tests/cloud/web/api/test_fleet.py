"""Incidents, crashes, sites' labels and the map, after a night on call."""

from collections import Counter
from contextlib import closing

import pytest

from podcourier.cloud.ingest.listening_lease import write_lease
from podcourier.cloud.store.database import open_store
from podcourier.cloud.web import reader
from podcourier.cloud.web.endpoints import ENDPOINTS
from tests.cloud.web.night import CRASH_LOOP, LOG, PAST_OUTAGE, SILENCED, play_night
from tests.support.programs import wait_for_value
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import FakeSite, assess, record
from tests.support.web import served

LISTS = [name for name in ENDPOINTS if "limit" in ENDPOINTS[name].model_fields and name != "timeline"]


@pytest.fixture(scope="module")
def client(module_db):
    with closing(open_store(module_db)) as database:
        play_night(database)
        FakeSite(database, "unlabelled").report()
        add_incident(database, "cloud", None, 30, workload="feed", cause="the feed fails")
    with served(module_db) as serving:
        yield serving


def test_open_incidents_come_first_and_then_the_newest(client):
    opened, ended = (client.api("incidents", state=state)["items"] for state in ("open", "ended"))

    assert client.api("incidents")["items"] == opened
    assert client.api("incidents", state=["ended", "open"])["items"] == opened + ended
    for part in (opened, ended):
        starts = [each["started_at"] for each in part]
        assert len(starts) > 1 and starts == sorted(starts, reverse=True)
    assert client.api("fleet")["incidents"] == {
        "open": len(opened),
        "muted": client.api("incidents", muted="true")["total"],
        "kinds": Counter(client.column("incidents", "kind", limit=500)),
    }


def test_incidents_are_chosen(client):
    assert client.column("incidents", "id", id=[PAST_OUTAGE, CRASH_LOOP]) == [CRASH_LOOP, PAST_OUTAGE]
    assert client.column("incidents", "id", kind="crash-loop") == [CRASH_LOOP]
    assert client.column("incidents", "id", until="230m", kind=["node-offline", "crash-loop"]) == [
        PAST_OUTAGE
    ]
    assert client.column("incidents", "kind", q="FEED") == ["cloud"]
    assert client.column("incidents", "kind", node_selector="region=none") == ["cloud"]
    assert SILENCED not in client.column("incidents", "id", muted="false")


def test_an_incident_has_its_labels_last_lines_and_crashes(client):
    loop = client.api("incident", id=CRASH_LOOP)
    (listed,) = client.api("incidents", id=CRASH_LOOP)["items"]

    assert listed.items() <= loop.items()
    assert (loop["log"], loop["no_log"], loop["stale"]) == (LOG, None, False)
    assert loop["labels"] == client.api("node", node=loop["node"])["labels"] != {}
    assert loop["crashes"] == client.api("crashes", node=loop["node"], workload="pos")["items"]
    assert len(loop["crashes"]) == 3
    assert client.get("/api/v1/incident?id=999").status == 404


def test_a_muted_incident_names_its_silence(client):
    mute = client.api("incident", id=SILENCED)["mute"]

    assert (mute["kind"], mute["id"]) == ("silence", 1) and mute["reason"] and mute["until"]


def test_the_labels_and_the_maps_groups_count_the_same_sites(client):
    (region,) = (each for each in client.api("labels")["items"] if each["key"] == "region")
    fleet = client.api("fleet", group_by="region")
    *groups, unlabelled = fleet["groups"]

    assert [each["value"] for each in region["values"]] == ["east", "north", "south", "west"]
    assert [{"value": each["value"], "nodes": sum(each["nodes"].values())} for each in groups] == region[
        "values"
    ]
    assert unlabelled["value"] is None
    assert sorted(cell for group in fleet["groups"] for cell in group["map"]) == fleet["map"]
    assert groups[1]["map"] == client.api("fleet", node_selector="region=north")["map"]
    assert fleet["in_trouble"] == client.api("nodes", health="trouble")["total"] > 0
    assert fleet["in_trouble"] == sum(group["in_trouble"] for group in fleet["groups"])


@pytest.mark.parametrize("name", LISTS)
def test_every_list_takes_a_selector_of_sites(client, name):
    fields = ENDPOINTS[name].model_fields
    query = {"since": "1d"} if "since" in fields else {}
    of_sites = client.api(name, node_selector="region=none", **query)["items"]

    assert [each for each in of_sites if each.get("kind") != "cloud"] == []
    assert client.api(name, node_selector="region", **query)["total"] > len(of_sites)


def test_a_cut_off_sites_backlog_is_unknown(client):
    unknown = [
        node["node"] for node in client.api("nodes", sort="name")["items"] if not node["backlog_known"]
    ]

    assert unknown == ["shop-002", "shop-003", "shop-008", "shop-new"]
    assert (client.api("fleet")["backlog"], client.api("fleet")["backlog_unknown"]) == (1280, 4)


def test_an_answer_that_is_cached_for_long_does_not_outlast_the_lease(
    store, sqlite_database, serve, monkeypatch
):
    monkeypatch.setattr(reader, "_MIN_TTL_S", 30)  # As for a slow query.
    FakeSite(sqlite_database, "shop").report(record("pos"))
    assess(sqlite_database)
    client = serve(store)
    assert client.column("nodes", "health") == ["healthy"]

    with sqlite_database.writing() as connection:
        write_lease(connection, -1)
    wait_for_value(lambda: client.column("nodes", "health"), ["overdue"], timeout=20)
