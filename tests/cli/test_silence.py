import time
from datetime import datetime

import pytest

from tests.support.sites import HOUR, FakeSite, assess, record, removal, rows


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
    (fleet,) = silence("--node", "*", "--for", "1h", "-o", "json").json
    since, until = (datetime.fromisoformat(fleet.pop(time)) for time in ("since", "until"))
    assert (until - since).total_seconds() == HOUR
    assert fleet == {"id": 4, "planned": False} | dict.fromkeys(
        ("node", "node_selector", "workload", "reason")
    )

    assert silence("--end", 2) == (0, "Silence 2 has ended.\n", "")
    assert silence("--end", 2).out.startswith("Silence 2 had ended at ")
    table = [line.split() for line in silence("--list").out.splitlines()]
    assert [[*line[:3], *line[5:]] for line in table] == [
        ["ID", "SITES", "WORKLOAD", "PLANNED", "REASON"],
        ["1", "shop-17", "<none>", "false", "new", "router"],
        ["3", "region=north", "ti*", "true", "<none>"],
        ["4", "*", "<none>", "false", "<none>"],
    ]


def test_a_mistake_is_named_and_silences_nothing(silence):
    for arguments, code, said in [
        (
            "--node|shop-17,shpo-18|--for|1h",
            1,
            "no node 'shpo-18', so nothing is silenced. Did you mean 'shop-18'?",
        ),
        ("--node-selector|region=nort|--for|1h", 1, "No site matches 'region=nort'"),
        ("--node-selector|region=(|--for|1h", 2, "Cannot read the site selector"),
        ("--node-selector|region=\udcff|--for|1h", 2, "Cannot read the site selector"),
        ("--workload|til|--for|1h", 1, "Did you mean 'till'?"),
        ("--for|1h", 2, "would mute every site"),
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


def test_a_workload_that_is_gone_or_at_an_unseen_site_can_be_silenced(silence, run, db, database):
    FakeSite(database, "shop-19").report(record("door"), removal("door"))
    assess(database)
    run("label", "shop-20", "region=south", "--db", db)
    codes = [silence("--node", f"shop-{n}", "--workload=door", "--for=1h").code for n in (18, 19, 20)]
    assert codes == [1, 0, 0]


def test_forgetting_a_site_ends_its_own_silences(silence, run, db):
    silence("--node=shop-17,shop-18", "--for=1h")
    silence("--workload=till", "--for=1h")
    run("forget", "shop-17", "--db", db)
    assert silence("--list", "-o", "json").column("id") == [2, 3]


def test_a_planned_silence_reaches_workload_history(silence, database):
    assess(database)
    silence("--node=shop-17", "--for=1h", "--planned")
    assess(database, time.time() + 1)
    assert rows(database, "SELECT node FROM workload_history WHERE planned AND until IS NULL") == [
        ("shop-17",)
    ]
