"""Workloads' incidents at a site whose link is up. --alert-after is 120, and each story starts at 300."""

import pytest

from tests.cloud.assess.incidents.fleet import Fleet, Told
from tests.cloud.assess.shop import exited, removed, up


def told(fleet):
    return [each[:3] for each in fleet.told]


def test_an_incident_has_the_troubles_own_times_and_waits_at_both_ends(settled, database):
    fleet, shop = settled(database=database)
    shop.crash("till", code=3)
    fleet.run(120)
    assert fleet.incidents() == []
    fleet.run(80)
    assert fleet.incidents("workload", "offline", "muted_by") == [
        ("workload-down", 300, None, "till", False, None)
    ]
    shop.start("till", ready=False)
    fleet.run(10)
    shop.set_ready("till", True)
    fleet.run(200, step=20)
    ((*times, cause),) = fleet.incidents("cause")
    assert times == ["workload-down", 300, 510] and "exited with code 3" in cause
    assert fleet.told == [
        Told(420, "opened", "workload-down", "till", None),
        Told(630, "ended", "workload-down", "till", None),
    ]


def test_a_service_that_exits_every_30_s_is_one_crash_loop(settled):
    fleet, shop = settled()
    for _ in range(20):
        shop.crash("till", code=0)
        fleet.run(20, step=20)
        shop.start("till")
        fleet.run(10)
    fleet.run(600, step=57)
    assert fleet.incidents() == [("crash-loop", 300, 870 + 600)]
    assert told(fleet) == [(380, "opened", "crash-loop"), (1470, "ended", "crash-loop")]


def test_a_recreate_a_job_that_succeeded_and_a_blip_are_nothing(settled):
    fleet, shop = settled(pods=("till", "scale"))
    for version in range(2, 6):
        old, new = ({"uid": f"till-{each}", "policy": "Always"} for each in (version - 1, version))
        old = old if version > 2 else {"policy": "Always"}
        shop.record(exited("till", fleet.now, 143, **old), exited(f"report-{version}", fleet.now, 0))
        fleet.run(2, step=1)
        shop.record(
            removed("till", fleet.now, **old), up("till", fleet.now, fleet.now, image=f"t:{version}", **new)
        )
        fleet.run(58, step=30)
    shop.crash("scale")
    fleet.run(10)
    shop.start("scale")
    fleet.run(700, step=70)
    assert fleet.incidents() == fleet.told == []


@pytest.mark.parametrize(("down_s", "for_s"), [(100, 3600), (2, 900)])
def test_a_workload_that_flaps_is_one_incident(settled, down_s, for_s):
    fleet, shop = settled()
    while fleet.now < 300 + for_s:
        shop.set_ready("till", False)
        fleet.run(down_s, step=100)
        shop.set_ready("till", True)
        recovered_at = fleet.now
        fleet.run(110, step=110)
    fleet.run(200, step=50)
    assert fleet.incidents() == [("workload-down", 300, recovered_at)]
    assert [each.event for each in fleet.told] == ["opened", "ended"]


def test_a_job_that_runs_every_minute_does_not_flap_and_its_failure_ends(settled):
    fleet, shop = settled()
    for run in range(12):
        name, at = f"report-{29_000_000 + run}", fleet.now
        job = {"owner": f"Job/{name}", "created": at}
        shop.record(up(name, at, at, ready=False, **job))
        fleet.run(20, step=20)
        shop.record(exited(name, at + 20, int(run == 1), at, **job))
        fleet.run(160 if run == 1 else 40, step=160)
    assert fleet.incidents("workload") == [("workload-down", 360, 560, "report")]


def test_a_blip_is_not_taken_to_last_when_the_heartbeats_stop(sqlite_database):
    fleet = Fleet(sqlite_database, heartbeat=60)
    shop = fleet.add()
    fleet.run(300, step=100)
    shop.crash("till")
    fleet.run(10)
    shop.cut()
    shop.start("till")
    fleet.run(400, step=20)
    assert fleet.incidents() == [("node-offline", 300, None)]


def test_a_workload_that_is_down_and_then_loops_stays_one_incident(settled):
    fleet, shop = settled()
    for down_s in (150, 20):
        shop.crash("till")
        fleet.run(down_s)
        shop.start("till")
        fleet.run(10)
    shop.crash("till")
    fleet.run(500, step=50)
    assert fleet.incidents() == [("crash-loop", 300, None)]
    assert told(fleet) == [(420, "opened", "workload-down"), (490, "opened", "crash-loop")]

    fleet.run(200, step=50)  # Nothing restarts it, so the loop's end must not read as a recovery.
    assert fleet.incidents() == [("crash-loop", 300, 1090), ("workload-down", 490, None)]
    assert told(fleet)[2:] == [(1090, "ended", "crash-loop"), (1090, "opened", "workload-down")]


@pytest.mark.parametrize("are_replicas", [False, True])
def test_replacements_make_a_loop_and_replicas_do_not(settled, database, are_replicas):
    fleet, shop = settled(database=database)
    pods = [(f"web-{n}", {"owner": "ReplicaSet/web", "policy": "Always"}) for n in range(3)]
    if are_replicas:
        shop.record(*(up(name, 300, 300, **details) for name, details in pods))
    for name, details in pods:
        shop.record(up(name, fleet.now, 300, **details))
        fleet.run(10)
        shop.record(exited(name, fleet.now, 1, 300, **details))
        fleet.run(5)
        shop.record(removed(name, fleet.now, **details))
    fleet.run(10)
    assert fleet.incidents() == ([] if are_replicas else [("crash-loop", 310, None)])


def test_an_expected_workload_that_goes_and_comes_back_is_one_incident(settled):
    fleet, shop = settled("expect: [{workload: till}]")
    shop.crash("till")
    fleet.run(200, step=20)
    shop.record(removed("till", 500))
    fleet.run(200, step=20)
    shop.start("till", ready=False, uid="new")
    fleet.run(20)
    shop.set_ready("till", True, uid="new")
    fleet.run(200, step=20)
    assert fleet.incidents() == [("workload-missing", 300, 720)]
    assert [each[1:3] for each in fleet.told] == [
        ("opened", "workload-down"),
        ("opened", "workload-missing"),
        ("ended", "workload-missing"),
    ]


@pytest.mark.parametrize(("db", "is_offline"), [("sqlite", False), ("postgres", True)], indirect=["db"])
def test_a_container_started_by_hand_counts_if_it_is_expected_or_had_been_up(settled, database, is_offline):
    fleet, shop = settled("expect: [{workload: wanted}]", database, pods=("wanted",))
    shop.has_link = not is_offline
    for name in ("brief", "wanted", "lasting"):
        shop.start(name, policy="Never")
    fleet.run(30)
    shop.record(removed("wanted", 330))
    shop.start("wanted", policy="Never", uid="new")
    shop.crash("wanted", policy="Never", uid="new")
    shop.crash("brief", policy="Never")
    fleet.run(120, step=30)
    shop.crash("lasting", policy="Never")
    fleet.run(300, step=30)
    shop.record(removed("brief", 750), removed("lasting", 750))
    fleet.run(30)
    shop.reconnect()
    fleet.run(300, step=30)
    found = [each[1:] for each in fleet.incidents("workload") if each[0] == "workload-down"]
    assert found == [(330, None, "wanted"), (450, 750, "lasting")]


def test_an_ignored_workload_has_no_incident_and_ignoring_one_ends_it(settled):
    fleet, shop = settled('ignore: [{workload: "debug-*"}]', pods=("till", "debug-1"))
    shop.crash("till")
    for _ in range(4):
        shop.crash("debug-1")
        fleet.run(40)
        shop.start("debug-1")
    assert fleet.incidents("workload") == [("workload-down", 300, None, "till")]
    fleet.set_rules('ignore: [{workload: "*"}]')
    fleet.run(200, step=20)
    assert fleet.incidents("cause") == [("workload-down", 300, 460, "the rules ignore it")]


def test_a_silence_mutes_and_the_wait_starts_again_at_its_end(settled):
    fleet, shop = settled(pods=("till", "scale", "door"))
    fleet.silence(600, node="shop", workload="*l*")
    for name in ("till", "scale", "door"):
        shop.crash(name)
    fleet.run(300, step=30)
    shop.start("scale")
    fleet.run(300, step=30)
    assert sorted(fleet.incidents("workload", "muted_by"), key=lambda each: each[3]) == [
        ("workload-down", 300, None, "door", None),
        ("workload-down", 300, 600, "scale", "silence 1"),
        ("workload-down", 300, None, "till", "silence 1"),
    ]
    fleet.run(300, step=30)
    assert [(each.at, each.subject) for each in fleet.told] == [(420, "door"), (1020, "till")]
    assert ("workload-down", 300, None, "till", None) in fleet.incidents("workload", "muted_by")


def test_the_end_of_what_was_told_is_told_in_a_silence_too(settled):
    fleet, shop = settled()
    shop.crash("till")
    fleet.run(200, step=20)
    fleet.silence(3600)
    fleet.run(10)
    assert fleet.incidents("muted_by") == [("workload-down", 300, None, "silence 1")]
    shop.start("till")
    fleet.run(200, step=20)
    assert [each.event for each in fleet.told] == ["opened", "ended"]


@pytest.mark.parametrize(("then", "told_at"), [("stays up", []), ("stays down", [520]), ("crashes", [620])])
def test_a_loop_within_a_silence_is_told_only_if_it_goes_on(settled, then, told_at):
    fleet, shop = settled()
    fleet.silence(100)
    for _ in range(3):
        shop.start("till")
        fleet.run(10)
        shop.crash("till")
        fleet.run(10)
    if then != "stays down":
        shop.start("till")
    fleet.run(260, step=20)
    if then == "crashes":
        shop.crash("till")
    fleet.run(400, step=80)
    assert [each.at for each in fleet.told if each[1:3] == ("opened", "crash-loop")] == told_at
    assert fleet.incidents("muted_by")[0][::3] == ("crash-loop", None if told_at else "silence 1")


def test_a_change_of_kind_is_told_only_after_a_silence(settled):
    fleet, shop = settled("expect: [{workload: till}]")
    shop.crash("till")
    fleet.run(150, step=30)
    fleet.silence(300)
    shop.record(removed("till", 450))
    fleet.run(330, step=30)
    assert told(fleet) == [(420, "opened", "workload-down"), (750, "opened", "workload-missing")]


def test_what_passed_while_the_tracker_was_away_is_told_with_its_start(settled):
    fleet, shop = settled()
    fleet.tracks = False
    shop.crash("till")
    fleet.run(200, step=25)
    shop.start("till")
    fleet.run(400, step=25)
    fleet.tracks = True
    fleet.restart_cloud()
    fleet.run(100)
    assert fleet.incidents("offline") == [("workload-down", 300, 500, False)]
    assert told(fleet) == [(900, "opened", "workload-down"), (900, "ended", "workload-down")]
