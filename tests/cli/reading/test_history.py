import csv
import json
from datetime import datetime, timedelta, timezone

import pytest

from tests.support.samples.sites import DAY, HOUR, FakeSite, record, removal
from tests.support.samples.times import stamp


def changes(outcome):
    return [(row["name"], row["status"]) for row in outcome.json]


def test_a_pods_history_shows_in_order_with_how_late_each_change_came(ask, fleet):
    lines = [line.split() for line in ask("history", "pos-0", "--node", "shop-17").out.splitlines()]
    pod = ["shop-17", "shop", "pos-0"]
    assert lines == [
        ["TIME", "NODE", "NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "DELAY"],
        [stamp(fleet.now - 3 * DAY), *pod, "true", "Running", "4", "0s"],
        [stamp(fleet.now - 4 * HOUR), *pod, "false", "CrashLoopBackOff", "5", "60m"],
        [stamp(fleet.now - 3.5 * HOUR), *pod, "true", "Running", "7", "30m"],
    ]


def test_a_wide_history_shows_an_upgrade(run, db, database):
    old, new = record("pos", image="pos:1"), record("pos", uid="new", image="pos:2")
    FakeSite(database, "a").report(old, removal("pos"), new)
    headers, first, _, last = map(str.split, run("history", "-o", "wide", "--db", db).out.splitlines())
    assert [row[headers.index("IMAGES")] for row in (first, last)] == ["pos:1", "pos:2"]


def test_a_workloads_name_in_place_of_a_pods_points_to_its_flag(ask):
    outcome = ask("history", "pos")
    assert (outcome.code, outcome.out) == (0, "")
    assert "use --workload" in outcome.err


def test_flags_narrow_the_history(ask):
    assert changes(ask("history", "--uid", "uid-migrate", "-o", "json")) == [
        ("migrate", "Running"),
        ("migrate", "Removed"),
    ]
    recent = ask("history", "-n", "shop", "--since", "2h", "-o", "json")
    assert recent.column("node") == ["shop-18", "shop-19"]
    assert changes(ask("history", "pod/cache", "-o", "json")) == [("cache", "Terminating")]
    assert changes(ask("history", "-l", "app=cache", "-o", "json")) == [("cache", "Terminating")]


def test_a_selector_finds_the_history_of_a_pod_that_is_gone(run, db, database):
    FakeSite(database, "shop").report(record("old", labels={"app": "pos"}), record("db"), removal("old"))
    assert changes(run("history", "-l", "app=pos", "--db", db, "-o", "json")) == [
        ("old", "Running"),
        ("old", "Removed"),
    ]
    assert changes(run("history", "-l", "app!=pos", "--db", db, "-o", "json")) == [("db", "Running")]


def test_a_unix_time_may_have_a_fraction(run, db, database):
    FakeSite(database, "shop").report(record("web", at=1_700_000_000))
    assert run("history", "--at", "1700000000.5", "--db", db, "-o", "json").column("name") == ["web"]


@pytest.mark.parametrize("output", ["json", "csv"])
def test_any_status_comes_out_as_the_json_that_went_in(run, db, database, output):
    status = {"huge": 1e20, "message": "full; -1\u00a0\x1b =SUM(A1) \U0001f4a5"}
    FakeSite(database, "shop").report(record("web") | {"Status": status})
    shown = run("history", "--db", db, "-o", output)
    [row] = shown.json if output == "json" else csv.DictReader(shown.out.splitlines())
    assert (row["status_json"] if output == "json" else json.loads(row["status_json"])) == status


def test_at_shows_what_ran_then(ask, fleet):
    def ran(at):
        return changes(ask("history", "--node", "shop-17", "--at", at, "-o", "json"))

    assert ran("4d") == []
    assert ran("1d ago") == [("migrate", "Running"), ("pos-0", "Running")]
    assert ran("now") == [("pos-0", "Running")]
    crash = fleet.now - 4 * HOUR
    in_tokyo = datetime.fromtimestamp(crash, timezone(timedelta(hours=9))).isoformat()
    for spelling in (stamp(crash), stamp(crash)[:-1].replace("T", " "), in_tokyo, crash):
        assert ran(spelling) == [("migrate", "Running"), ("pos-0", "CrashLoopBackOff")]


def test_f06_history_keeps_its_order_when_the_sites_clock_jumps_back(run, db, database):
    FakeSite(database, "a").report(record("web", at=1e9), record("web", at=5, waiting="Error"))
    assert run("history", "--db", db, "-o", "json").column("status") == ["Running", "Error"]
    assert run("history", "--db", db, "--at", "now", "-o", "json").column("status") == ["Error"]


@pytest.mark.parametrize(
    "flags", ["--at teatime", "--since 2026-13-01", "--since 999999999w", "--at 1h --since 2h", "--at 1h -w"]
)
def test_a_wrong_time_is_a_usage_error(run, flags, tmp_path):
    outcome = run("history", *flags.split(), "--db", tmp_path / "unused.db")
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert flags.split()[0] in outcome.err
