"""The API's availability. The CLI's tests compare the two CSVs."""

import random
from contextlib import closing
from datetime import date, timedelta

import pytest

from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.schema.assessor_tables import (
    WorkloadHistoryRow,
    WorkloadRow,
    workload_history_rows,
    workload_rows,
)
from tests.cloud.web.harbour import NOW
from tests.support.samples.sites import DAY, FakeSite
from tests.support.web import served

REGIONS = {"a": "north", "b": "=1+1", "overdue": "north"}
SPAN = {"since": str(int(NOW - 9.3 * DAY)), "until": str(int(NOW - 0.1 * DAY))}


def _stretches(key, chance):
    starts = sorted(round((NOW - chance.uniform(6, 12) * DAY) * 1000) for _ in range(12))
    healths = [*chance.choices(["up", "degraded", "down", "missing", "unknown", "done"], k=11), "up"]
    return [
        WorkloadHistoryRow(*key, health, None, since, until, chance.random() < 0.2)
        for health, since, until in zip(healths, starts, [*starts[1:], None], strict=True)
    ]


@pytest.fixture(scope="module")
def past(module_db):
    chance = random.Random(1)
    with closing(open_store(module_db)) as database:
        for node in "abc":
            FakeSite(database, node, heartbeat=DAY).report()
        FakeSite(database, "overdue").report(now=NOW - 3.5 * DAY)
        label_sites(database, {node: {"region": region} for node, region in REGIONS.items()})
        with database.writing() as connection:
            for key in ((node, "shop", name) for node in [*REGIONS, "c"] for name in ("till", "db")):
                bulk.insert(connection, workload_history_rows, stretches := _stretches(key, chance))
                present = WorkloadRow(*key, "up", stretches[-1].since, None, 1, 1, 0, "[]")
                bulk.insert(connection, workload_rows, [present])
    with served(module_db) as client:
        yield client


def test_each_day_is_what_that_day_alone_gives(past):
    days = past.api("availability", since="13d", by="day")["items"][:-1]  # Today goes on.

    assert len(days) >= 11
    for row in days:
        day = row.pop("day")
        until = date.fromisoformat(day) + timedelta(days=1)
        assert row == past.api("availability", since=day, until=until, by="workload")["overall"], day
    assert days[-1]["unknown_s"] == 2 * DAY


def test_the_worst_can_come_first_and_the_overall_figures_cover_every_page(past):
    by_name = past.api("availability", **SPAN, by="region")
    worst = past.api("availability", **SPAN, by="region", sort="health", limit=1)

    assert [row["region"] for row in by_name["items"]] == ["=1+1", "north", None]
    assert worst["items"] == [min(by_name["items"], key=lambda row: row["percent"])]
    assert worst["overall"]["down_s"] == pytest.approx(sum(row["down_s"] for row in by_name["items"]), abs=2)


def test_a_label_is_no_formula_in_the_csv(past):
    rows = past.get("/api/v1/availability.csv?since=13d&by=region").text.splitlines()

    assert [row.split(",")[0] for row in rows] == ["region", "'=1+1", "north", ""]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("", "`since` is needed"),
        ("since=1h&until=2h", "earlier than `until`"),
        ("since=1h&by=a%22", "label's key"),
    ],
)
def test_a_bad_question_is_refused_in_words(past, query, words):
    for endpoint in ("availability", "availability.csv"):
        reply = past.get(f"/api/v1/{endpoint}?{query}")
        assert (reply.status, words in reply.json["error"]) == (400, True)
