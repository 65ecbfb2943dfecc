"""The sums, over stretches that are written straight to the store."""

import time
from contextlib import closing
from urllib.parse import urlencode

import pytest

from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.schema import assessor_tables
from tests.support.samples.sites import DAY, HOUR, FakeSite
from tests.support.web import served

NOW = int(time.time())
# By node and workload: each stretch's start in hours ago, and its health. A * marks a planned one.
STRETCHES = {
    ("a", "till"): "20 up 9 degraded 8 down 7 missing 6 unknown 5 down* 4 unknown* 3 up* 2 up",
    ("a", "backup"): "20 done 9 up 8 done 5 done* 2 done",
    ("a", "migrate"): "20 done",
    ("b", "till"): "6 up",
    ("b", "test/backup"): "3 down",
    ("b", "backup"): "2 up",
    ("c", "=till"): "20 unknown",
    ("overdue", "till"): "20 up",
}
WINDOW = ("--since", NOW - 10 * HOUR, "--until", NOW - HOUR)


@pytest.fixture(scope="module")
def past(module_db):
    with closing(open_store(module_db)) as database:
        for node in "abc":
            FakeSite(database, node, heartbeat=DAY).report()
        FakeSite(database, "overdue", heartbeat=30).report(now=NOW - 4 * HOUR)
        label_sites(database, {node: {"region": "north"} for node in ("a", "overdue")})
        with database.writing() as connection:
            for (node, workload), text in STRETCHES.items():
                key, words = (node, *f"shop/{workload}".split("/")[-2:]), text.split()
                starts = [(NOW - int(hours) * HOUR) * 1000 for hours in words[::2]]
                stretches = [
                    assessor_tables.WorkloadHistoryRow(
                        *key, word.rstrip("*"), None, since, until, "*" in word
                    )
                    for word, since, until in zip(words[1::2], starts, [*starts[1:], None], strict=True)
                ]
                bulk.insert(connection, assessor_tables.workload_history_rows, stretches)
                present = assessor_tables.WorkloadRow(*key, words[-1], starts[-1], None, 1, 1, 0, "[]")
                bulk.insert(connection, assessor_tables.workload_rows, [present])
    return module_db


@pytest.fixture
def ask(run, past):
    return lambda *flags: run("availability", *flags, "--db", past)


@pytest.fixture
def hours(ask):
    def in_hours(*flags):
        rows = ask(*flags, "-o", "json").json
        return [
            tuple(value / HOUR if key.endswith("_s") else value for key, value in row.items()) for row in rows
        ]

    return in_hours


def test_each_health_counts_in_its_column_and_only_up_and_down_in_the_percentage(hours):
    assert hours(*WINDOW) == [
        ("a", "shop", "backup", 1, 0, 0, 0, 100),
        ("a", "shop", "till", 3, 2, 1, 3, 60),
        ("b", "shop", "backup", 1, 0, 0, 0, 100),
        ("b", "shop", "till", 5, 0, 0, 0, 100),
        ("b", "test", "backup", 0, 2, 0, 0, 0),
        ("c", "shop", "=till", 0, 0, 9, 0, None),
        ("overdue", "shop", "till", 6, 0, 3, 0, 100),
    ]


def test_a_silent_site_is_unknown_from_its_last_report_though_no_cloud_has_said_so(hours):
    def between(since, until):
        return hours(
            "--node=overdue", "--by=node", "--since", NOW - since * HOUR, "--until", NOW - until * HOUR
        )

    assert between(3, 1) == [("overdue", 0, 0, 2, 0, None)]
    assert between(8, 6) == [("overdue", 2, 0, 0, 0, 100)]


def test_rows_add_up_by_workload_node_or_label(hours):
    assert hours(*WINDOW, "--by", "workload", "--workload", "till") == [("till", 14, 2, 4, 3, 87.5)]
    assert hours(*WINDOW, "--by", "node", "--node-selector", "region", "-n", "shop") == [
        ("a", 4, 2, 1, 3, 66.666),
        ("overdue", 6, 0, 3, 0, 100),
    ]
    assert hours(*WINDOW, "--by", "region") == [("north", 10, 2, 4, 3, 83.333), (None, 6, 2, 9, 0, 75)]


def test_the_future_is_not_counted(ask):
    (row,) = ask(
        "--since", NOW - HOUR, "--until", "2200-01-01", "--node=b", "--workload=till", "-o", "json"
    ).json
    assert HOUR <= row["up_s"] <= time.time() - NOW + HOUR + 1


def test_csv_is_safe_for_a_spreadsheet(ask):
    assert ask(*WINDOW, "--by", "workload", "--node", "c", "-o", "csv").out == (
        "workload,up_s,down_s,unknown_s,planned_s,percent\n'=till,0,0,32400,0,\n"
    )


def test_mistakes_are_explained(ask):
    assert "No site has the label regoin" in ask(*WINDOW, "--by", "regoin").err
    assert "Nothing is known" in ask("--since", "30d", "--until", "20d").err
    assert "earlier than --until" in ask("--since", "1d", "--until", "2d").err
    assert "cannot be a label's key" in ask(*WINDOW, "--by", 'a"b').err


def test_the_apis_csv_is_the_same_text(ask, past):
    span = {"since": NOW - 30 * HOUR, "until": NOW - HOUR}
    with served(past) as client:
        for more in (
            {},
            {"by": "region"},
            {"by": "day", "workload": "till"},
            {"by": "nodes", "node_selector": "region"},
        ):
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in (span | more).items()]
            reply = client.get(f"/api/v1/availability.csv?{urlencode(span | more)}")

            assert reply.text == ask(*flags, "-o", "csv").out
            assert reply.headers.get_content_type() == "text/csv"
            assert ("'=till" in reply.text) == (not more)
