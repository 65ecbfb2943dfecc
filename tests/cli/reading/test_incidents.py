"""`get incidents`, and the SQL page's query on them."""

import csv
import json

import pytest
import yaml

from podcourier.cloud.labels.writing import label_sites
from tests.support.manual import blocks, sections
from tests.support.programs import wait_for_value
from tests.support.samples.incidents import add_incident, change_incident
from tests.support.samples.sites import FakeSite


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ("incidents", [6, 5]),
        ("incident --not-ready", [6, 5]),
        ("incidents --since 4h", [6, 3, 4, 5]),  # 3 began earlier, and ended since.
        ("incidents --since 7d --node shop-17", [2, 3, 4]),
        ("incidents --since 7d --node-selector !region", [2, 6, 3, 4, 5]),  # The cloud is no site.
        ("incidents --since 7d --node-selector region", []),
        ("incidents --since 7d -n shop --workload pos", [4]),
        ("incidents --since 7d -l app=printer", [6]),
        ("incidents --since 7d --uid uid-pos-0", [4]),
        ("incidents --since 7d cloud 2 pos shop-19", [1, 2, 4, 5]),
        ("incident/5", [5]),
    ],
)
def test_the_open_ones_are_listed_and_with_since_the_ended_ones(ask, arguments, ids):
    assert ask("get", *arguments.split(), "-o", "json").column("id") == ids


def test_each_format_has_the_views_rows(ask):
    rows = ask("sql", "SELECT * FROM incidents ORDER BY started_at", "-o", "json").json
    every = ["get", "incidents", "--since", "7d", "-o"]
    assert ask(*every, "json").json == yaml.safe_load(ask(*every, "yaml").out) == rows
    assert [row["kind"] for row in csv.DictReader(ask(*every, "csv").out.splitlines())] == [
        row["kind"] for row in rows
    ]
    head, ended = (line.split() for line in ask(*every, "wide", "4").out.splitlines())
    shown = dict(zip(head, ended, strict=False))
    assert [shown[column] for column in ("KIND", "FOR", "STATE", "OFFLINE")] == [
        "workload-down",
        "30m",
        "ended",
        "true",
    ]
    assert ask("get", "incidents", "--node", "shop-17") == (0, "", "No open incidents found.\n")


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_cause_cannot_drive_a_terminal_or_a_spreadsheet(run, db, database):
    add_incident(database, "workload-down", "a", 1, cause="=1+1\x1b[2J\n\x9b")
    assert run("get", "incidents", "--db", db).out.endswith(" =1+1\\x1b[2J\\n\\x9b\n")
    assert ",'=1+1\\x1b" in run("get", "incidents", "--db", db, "-o", "csv").out


def test_a_watch_prints_each_start_change_and_end_once(start, db, database):
    FakeSite(database, "b").report()
    label_sites(database, {"a": {"region": "north"}})
    add_incident(database, "node-offline", "a", 10, 20)
    add_incident(database, "node-offline", "a", 30)
    watch = start("get", "incidents", "-w", "--node-selector", "region", "--db", db, "-o", "json")
    expected = []

    def shown():
        rows = map(json.loads, watch.log.split("\n")[:-1])
        return [(row["id"], row["muted_by"], bool(row["ended_at"])) for row in rows]

    def then_shows(*rows):
        expected.extend(rows)
        wait_for_value(shown, expected)

    then_shows((2, None, False))
    change_incident(database, 2, muted_by="silence 1")
    then_shows((2, "silence 1", False))
    add_incident(database, "node-offline", "b", 40)
    add_incident(database, "workload-down", "a", 35, 36, offline=True)
    then_shows((4, None, True))
    label_sites(database, {"a": {"region": None}, "b": {"region": "north"}})
    then_shows((3, None, False))
    change_incident(database, 2, ended=50)
    then_shows((2, "silence 1", True))


def test_the_sql_page_finds_the_incidents_that_nobody_was_told_of(ask):
    (query,) = blocks(sections("reference/sql.md")["Incidents that nobody has been told of"], "sql")
    untold = ask("sql", query, "-o", "json")
    assert (untold.column("id"), untold.column("muted_by")) == ([6], ["silence 1"])
