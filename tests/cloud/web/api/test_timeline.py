"""A site's and a pod's lanes."""

import json
from contextlib import closing
from itertools import pairwise

import pytest

from podcourier.cloud.ingest.listening_lease import write_lease
from podcourier.cloud.queries.timeline.lanes import SLOTS
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.schema import assessor_tables
from tests.cloud.web.harbour import LOG, ago, hours_ago, open_harbour
from tests.support.samples.sites import DAY, HOUR, FakeSite, assess, record
from tests.support.web import served


@pytest.fixture(scope="module")
def harbour(module_db):
    with closing(open_store(module_db)) as database:
        open_harbour(database)
    with served(module_db) as client:
        yield client


def told(lane, *keys):
    """The stretches in which it was not simply up."""
    return [
        (each["state"], hours_ago(each["since"]), hours_ago(each["until"]), *(each[key] for key in keys))
        for each in lane["stretches"]
        if each["state"] not in ("up", "online") or each["planned"]
    ]


def test_a_sites_day_has_each_outage_with_its_kind_and_the_troubled_workloads_first(harbour):
    timeline = harbour.api("timeline", node="harbour")

    assert told(timeline["link"], "outage_kind") == [
        ("offline", 20, 19, "link"),
        ("offline", 12, 11, "power"),
        ("offline", 8, 7.5, "shutdown"),
        ("offline", 5, 4.5, "agent"),
    ]
    assert (timeline["link"]["outage_count"], timeline["link"]["down_s"]) == (4, 3 * HOUR)
    lanes = {lane["workload"]: lane for lane in timeline["items"]}
    assert list(lanes) == ["db", "scale", "sign", "till", "migrate"]
    assert told(lanes["db"], "planned") == [
        ("up", 16, 14, True),
        ("down", 12, 11, False),
        ("down", 8, 7.5, False),
        ("unknown", 3, 2.5, False),
    ]
    assert [hours_ago(each["since"]) for each in lanes["till"]["crashes"]] == [19.75, 1.5, 1.25]


def test_a_lanes_time_down_is_that_of_availability(harbour):
    span = {"node": "harbour", "since": int(ago(19.5)), "until": int(ago(1.4))}
    lanes, rows = harbour.api("timeline", **span)["items"], harbour.api("availability", **span)["items"]

    down = {lane["workload"]: lane["down_s"] for lane in lanes}
    assert down == {row["workload"]: row["down_s"] for row in rows} | {"migrate": 0}
    assert down["till"] == 1.76 * HOUR


def test_a_pod_is_not_up_while_its_machine_is_off_or_nothing_is_known(harbour):
    (db,) = harbour.api("timeline", node="harbour", uid="uid-db")["items"]
    (job,) = harbour.api("timeline", node="harbour", uid="uid-migrate")["items"]

    assert told(db, "cause") == [
        ("down", 12, 11, "the machine lost power"),
        ("down", 8, 7.5, "the machine was shut down"),
        ("unknown", 3, 2.5, "nothing is known of the site at that time"),
    ]
    assert told(job) == [("done", 30, None)]


def test_a_removed_pods_timeline_is_its_life(harbour):
    timeline = harbour.api("timeline", node="harbour", uid="uid-sign")

    assert (hours_ago(timeline["since"]), hours_ago(timeline["until"])) == (30, 2)
    assert hours_ago(timeline["items"][0]["stretches"][-1]["until"]) == 2


@pytest.mark.parametrize(
    "span",
    [
        *("since=1h&until=2h", "since=2999-01-01", "since=soon", "until=0001-01-01"),
        "since=2020-01-01T00:00:00Z&until=2020-01-01T00:00:00.001Z",
    ],
)
def test_a_span_that_is_none_is_refused_in_words(harbour, span):
    reply = harbour.get(f"/api/v1/timeline?node=harbour&{span}")

    assert reply.status == 400
    assert reply.json["error"].startswith(("`since`", "`until`"))


def test_crashes_are_counted_by_image_with_the_last_lines_of_one(harbour):
    images = harbour.api("crashes_by_image", workload="till")["items"]

    assert [(each["image"], each["crashes"], each["nodes"], each["example"]["log"]) for each in images] == [
        ("shop/till:2", 2, 1, LOG),
        ("shop/till:1", 1, 1, None),
    ]
    assert harbour.column("crashes_by_image", "image", until="10h") == ["shop/till:1"]
    assert harbour.column("crashes_by_image", "image", node_selector="region=inland") == []


@pytest.mark.parametrize("subject", [{}, {"uid": "uid-till"}])
def test_nothing_is_up_since_a_site_went_overdue_though_no_cloud_runs(store, sqlite_database, serve, subject):
    site = FakeSite(sqlite_database, "shop", heartbeat=HOUR / 4)
    site.report(record("till", at=ago(2.5)), now=ago(2.5))
    site.report(now=ago(2))
    assess(sqlite_database, ago(2))

    timeline = serve(store).api("timeline", node="shop", **subject)

    assert hours_ago(timeline["since"]) == 2.5
    assert told(timeline["link"]) == [("overdue", 2, None)]
    assert told(timeline["items"][0]) == [("unknown", 2, None)]


def test_a_cloud_that_is_not_listening_is_no_outage_of_the_site(store, sqlite_database, serve):
    FakeSite(sqlite_database, "shop").report(record("till", at=ago(1)), now=ago(1))
    assess(sqlite_database, ago(1))
    with sqlite_database.writing() as connection:
        write_lease(connection, -1)

    timeline = serve(store).api("timeline", node="shop")

    assert (timeline["link"]["outage_count"], timeline["link"]["down_s"]) == (0, 0)
    assert [told(lane) for lane in (timeline["link"], *timeline["items"])] == [[("unknown", 1, None)]] * 2


def test_a_months_crash_loop_is_a_small_answer_whose_sums_are_whole(store, sqlite_database, serve):
    FakeSite(sqlite_database, "shop").report(now=ago(30 * 24))
    starts = [round((ago(0) - seconds) * 1000) for seconds in range(29 * DAY + 3 * HOUR, 0, -300)]
    key = "shop", "default", "till"
    stretches = [
        assessor_tables.WorkloadHistoryRow(*key, health, "it crashed", at + since, at + until, False)
        for at in starts
        for health, since, until in (("up", 0, 10_000), ("down", 10_000, 300_000))
    ]
    crashes = [
        assessor_tables.CrashRow(
            "shop", "u", "default", "till", "till", "app", "till:1", at, False, 1, None, 1
        )
        for at in starts
    ]
    with sqlite_database.writing() as connection:
        bulk.insert(connection, assessor_tables.workload_history_rows, stretches)
        bulk.insert(connection, assessor_tables.crash_rows, crashes)
    client = serve(store)

    (month,) = client.api("timeline", node="shop", since="30d")["items"]
    (hour,) = client.api("timeline", node="shop", since=int(ago(1)))["items"]

    assert max(len(month["stretches"]), len(month["crashes"])) <= SLOTS
    assert len(json.dumps(month)) < 50_000
    assert sum(each["merged"] for each in month["stretches"]) == len(stretches)
    assert all(a["until"] == b["since"] and a["state"] == "down" for a, b in pairwise(month["stretches"]))
    assert month["crash_count"] == sum(each["times"] for each in month["crashes"]) == len(starts)
    assert month["down_s"] == 290 * len(starts)
    assert [each["merged"] for each in hour["stretches"]] == [1] * 24
