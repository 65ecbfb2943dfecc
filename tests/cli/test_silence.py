import time
from datetime import datetime

import pytest

from tests.support.samples.sites import HOUR, FakeSite, assess, record, removal, rows


@pytest.fixture
def silence(run, db, database):
    for node in ("shop-17", "shop-18"):
        FakeSite(database, node).report(record("till", at=time.time() - 60), now=time.time() - 60)
    run("label", "shop-17", "region=north", "--db", db)
    return lambda *arguments: run("silence", *arguments, "--db", db)


def test_a_silence_is_listed_until_it_is_ended(silence):
    assert silence("--list") == (0, "", "No silence is in force.\n")
    named = silence("--node", "Shop-17,shop-18", "--for", "2h", "--reason", "new router").out
    assert [line.partition(" until ")[0] for line in named.splitlines()] == [
        "Silence 1 mutes shop-17",
        "Silence 2 mutes shop-18",
    ]
    selected = silence("--node-selector", "region=north", "--workload", "ti*", "--for", "1m", "--planned")
    assert selected.out.startswith("Silence 3 mutes ti* at 1 of 2 sites until ")
    (fleet,) = silence("--for", "1h", "-o", "json").json
    since, until = (datetime.fromisoformat(fleet.pop(time)) for time in ("since", "until"))
    assert (until - since).total_seconds() == HOUR
    assert fleet == {"id": 4, "planned": False} | dict.fromkeys(
        ("node", "node_selector", "workload", "reason")
    )

    assert silence("--end", 2) == (0, "Silence 2 has ended.\n", "")
    assert silence("--end", 2).out.startswith("Silence 2 had ended at ")
    assert silence("--end", 2, "-o", "json").column("id") == [2]
    table = [line.split() for line in silence("--list").out.splitlines()]
    assert [[*line[:3], *line[5:]] for line in table] == [
        ["ID", "SITES", "WORKLOAD", "PLANNED", "REASON"],
        ["1", "shop-17", "<none>", "false", "new", "router"],
        ["3", "region=north", "ti*", "true", "<none>"],
        ["4", "<all>", "<none>", "false", "<none>"],
    ]


def test_a_mistake_is_named_and_silences_nothing(silence):
    for arguments, code, said in [
        ("--node|shop-17,shop-*|--for|1h", 2, "cannot be a node's name"),
        ("--node-selector|region=(|--for|1h", 2, "Cannot read the site selector"),
        ("--node-selector|region=\udcff|--for|1h", 2, "Cannot read the site selector"),
        ("--node-selector| |--workload|till|--for|1h", 2, "--node-selector is empty"),
        ("--node||--workload|till|--for|1h", 2, "--node is empty"),
        ("--node|shop-17|--workload||--for|1h", 2, "--workload is empty"),
        ("--node|shop-17|--node-selector|region|--for|1h", 2, "either"),
        ("--node|shop-17", 2, "for how long"),
        ("--node|shop-17|--for|0", 2, "not a duration"),
        (f"--node|shop-17|--for|1h|--reason|{'x' * 1001}", 2, "Shorten it"),
        ("--end|1|--node|shop-17", 2, "go alone"),
        ("--end|7", 1, "There is no silence 7"),
        (f"--end|{2**63}", 2, "--end"),
    ]:
        outcome = silence(*arguments.split("|"))
        assert (outcome.code, said in outcome.err) == (code, True), outcome.err
    assert silence("--list", "-o", "json").json == []


def test_a_mistyped_store_is_not_created(run, tmp_path):
    assert "There is no store" in run("silence", "--node=a", "--for=1h", "--db", tmp_path / "no.db").err
    assert not (tmp_path / "no.db").exists()


def test_a_silence_with_no_site_or_workload_says_that_it_mutes_the_whole_fleet(silence):
    code, said, warned = silence("--for=1h")
    assert (code, warned) == (0, "")
    assert said.startswith("Silence 1 mutes the whole fleet, and the cloud's own incidents, until ")


def test_what_matches_nothing_yet_is_stored_with_a_warning(silence):
    for arguments, warning in [
        ("--node=shop-17,shpo-18", "The fleet has no node 'shpo-18' yet. Did you mean 'shop-18'?"),
        ("--node=depot --workload=till", "The fleet has no node 'depot' yet."),
        (
            "--node-selector=region,region=nort",
            "No site matches 'region,region=nort' yet. Did you mean 'region=north'?",
        ),
        ("--workload=til", "No chosen site has a workload 'til' yet. Did you mean 'till'?"),
    ]:
        outcome = silence(*arguments.split(), "--for=1h", "-o", "json")
        assert (outcome.code, outcome.err) == (0, f"{warning} The silence is stored all the same.\n")
    assert silence("--list", "-o", "json").column("node") == ["shop-17", "shpo-18", "depot", None, None]


def test_a_workload_that_is_gone_or_at_an_unseen_site_gets_no_warning(silence, run, db, database):
    FakeSite(database, "shop-19").report(record("door"), removal("door"))
    assess(database)
    run("label", "shop-20", "region=south", "--db", db)
    warned = [silence("--node", f"shop-{n}", "--workload=door", "--for=1h").err for n in (18, 19, 20)]
    assert [*map(bool, warned)] == [True, False, False]


def test_forgetting_a_site_ends_its_own_silences(silence, run, db):
    silence("--node=shop-17,shop-18", "--for=1h")
    silence("--workload=till", "--for=1h")
    run("forget", "shop-17", "--db", db)
    assert silence("--list", "-o", "json").column("id") == [2, 3]


def test_a_planned_silence_reaches_workload_history_also_of_a_site_that_comes_later(silence, database):
    assess(database)
    silence("--node=shop-17,shop-19", "--for=1h", "--planned")
    assess(database, time.time() + 1)
    FakeSite(database, "shop-19").report(record("till", at=time.time() + 2), now=time.time() + 2)
    assess(database, time.time() + 3)
    planned = "SELECT node FROM workload_history WHERE planned AND until IS NULL ORDER BY node"
    assert rows(database, planned) == [("shop-17",), ("shop-19",)]
