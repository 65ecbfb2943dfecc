"""Sites that go offline, return, fail and are forgotten. --alert-after is 120, and most stories start at 300."""

import pytest
from sqlalchemy import event

from podcourier.cloud.ingest.nodes.queries import enroll_nodes, forget_node
from tests.cloud.assess.incidents.fleet import Fleet
from tests.cloud.assess.shop import START, up
from tests.support.samples.sites import DAY, rows


def told(fleet):
    return [(each.event, each.subject, each.occasion) for each in fleet.told]


def test_an_offline_site_mutes_its_workloads_and_ends_none_of_their_incidents(settled):
    fleet, shop = settled(pods=("till", "scale"))
    shop.crash("till")
    fleet.run(150, step=30)
    shop.crash("scale")
    fleet.run(10)
    shop.cut()
    fleet.run(1200, step=60)
    assert fleet.incidents("muted_by") == [
        ("workload-down", 300, None, "incident 2"),
        ("node-offline", 450, None, None),
    ]
    assert told(fleet) == [("opened", "till", None), ("opened", "shop", None)]


def test_one_transaction_tells_a_return_once_its_backlog_has_drained(settled, database):
    fleet, shop = settled(database=database, pods=("till", "scale", "door", "sign", "lamp"))
    shop.crash("sign")
    fleet.run(150, step=30)
    shop.cut()
    fleet.run(60, step=30)
    for name in ("till", "scale", "door"):
        shop.crash(name)
    fleet.run(10)
    shop.start("door")  # A single crash, which is no incident.
    fleet.run(290, step=60)
    shop.start("till")
    for _ in range(4):
        shop.crash("lamp")
        shop.start("lamp")
        fleet.run(30, step=30)
    fleet.run(870, step=60)
    del fleet.told[:], fleet.crashes_told[:]
    shop.reconnect()
    shop.records_per_report = 1
    fleet.run(500, step=20)

    assert sorted(fleet.incidents("workload", "offline"), key=str) == [
        ("crash-loop", 810, 1500, "lamp", True),
        ("node-offline", 420, 1800, None, False),
        ("workload-down", 300, None, "sign", False),
        ("workload-down", 510, 810, "till", True),
        ("workload-down", 510, None, "scale", False),
    ]
    assert {(each.at, each.occasion) for each in fleet.told} == {(2040, "return")}
    assert sorted(each[:2] for each in told(fleet)) == [
        *(("ended", name) for name in ("lamp", "shop", "till")),
        *(("opened", name) for name in ("scale", "sign")),
    ]
    crashed = dict(rows(fleet.database, "SELECT id, workload FROM crashes"))
    assert fleet.crashes_told[0]["total"] == 7
    assert sorted(crashed[each] for each in fleet.crashes_told[0]["ids"]) == ["door", "lamp", "scale", "till"]


def test_a_return_waits_for_what_has_just_recovered(settled):
    fleet, shop = settled()
    shop.cut()
    fleet.run(60)
    shop.crash("till")
    fleet.run(540, step=60)
    shop.reconnect()
    fleet.run(60)
    shop.start("till")
    fleet.run(200)
    assert {each.at for each in fleet.told[1:]} == {1080}
    assert told(fleet)[1:] == [
        ("ended", "shop", "return"),
        ("opened", "till", "return"),
        ("ended", "till", "return"),
    ]


def test_a_link_that_flaps_for_an_hour_is_one_incident_and_hides_no_workload(settled):
    fleet, shop = settled()
    shop.crash("till")
    while fleet.now < 3900:
        shop.cut()
        fleet.run(150, step=50)
        shop.reconnect()
        fleet.run(60, step=30)
    assert told(fleet) == [("opened", "shop", None), ("opened", "till", None)]
    fleet.run(300, step=30)
    assert [each[0] for each in fleet.incidents()] == ["node-offline", "workload-down"]
    assert told(fleet)[2:] == [("ended", "shop", "return"), ("opened", "till", "return")]


def test_a_link_that_never_holds_for_the_wait_hides_no_workload(settled):
    fleet, shop = settled()
    shop.crash("till")
    for _ in range(4):
        shop.cut()
        fleet.run(600, step=200)
        shop.reconnect()
        fleet.run(60, step=30)
    assert [(each.at, each.event, each.subject) for each in fleet.told] == [
        (500, "opened", "shop"),
        (2220, "opened", "till"),
    ]


def test_an_outage_ends_only_once_a_heartbeat_shows_that_the_link_held(settled):
    fleet, shop = settled()
    for _ in range(2):
        shop.cut()
        fleet.run(300, step=30)
        shop.reconnect()
        fleet.run(100, step=30)
    assert fleet.incidents() == [("node-offline", 200, None)]


def test_what_passed_between_two_outages_was_not_offline(settled):
    fleet, shop = settled()
    shop.cut()
    fleet.run(60, step=30)
    shop.crash("till")
    fleet.run(240, step=30)
    shop.reconnect()
    fleet.run(30)
    shop.start("till")
    fleet.run(60)
    shop.cut()
    fleet.run(300, step=30)
    shop.reconnect()
    fleet.run(300, step=30)
    assert fleet.incidents("offline") == [
        ("node-offline", 200, 990, False),
        ("workload-down", 360, 630, False),
    ]


def test_a_short_outage_with_a_single_crash_is_nothing(settled):
    fleet, shop = settled()
    shop.cut()
    shop.crash("till")
    shop.start("till")
    fleet.run(10)
    shop.reconnect()
    fleet.run(600, step=60)
    assert fleet.incidents() == fleet.told == []


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        ({"source_error": "Docker does not answer"}, "Docker does not answer"),
        ({"disk_error": "No space left on device"}, "No space left"),
        ({"disk_used_pct": 95}, "95% full"),
        ({"certificate_until": round((START + 29 * DAY) * 1000)}, "its certificate ends on"),
        ({"backlog": 5, "stuck": 90_000}, "stuck"),
    ],
)
def test_a_site_that_reports_and_fails_is_one_incident(settled, info, cause):
    fleet, shop = settled()
    shop.say(**info)
    fleet.run(300, step=30)
    shop.say(disk_used_pct=90, certificate_until=round((START + 90 * DAY) * 1000))
    fleet.run(300, step=30)
    ((*times, found),) = fleet.incidents("cause")
    assert times == ["node-failing", 300, 600] and cause in found
    assert [(each.at, each.event) for each in fleet.told] == [(420, "opened"), (720, "ended")]


def test_short_failures_of_a_source_add_up(settled):
    fleet, shop = settled()
    for _ in range(2):
        shop.say(source_error="Docker does not answer")
        fleet.run(100, step=50)
        shop.say()
        fleet.run(20, step=20)
    fleet.run(150, step=50)
    assert fleet.incidents() == [("node-failing", 300, 520)]


def test_a_failure_does_not_count_while_its_site_is_silent(settled):
    fleet, shop = settled()
    shop.say(source_error="Docker does not answer")
    fleet.run(10)
    shop.cut()
    fleet.run(300, step=50)
    shop.say()
    shop.reconnect()
    fleet.run(200, step=50)
    assert [each[0] for each in fleet.incidents()] == ["node-offline"]


def _unreadable(name, at, **details):
    record = up(name, at, ready=False, policy="Always", **details)
    record["Status"]["conditions"] = [{"type": "Ready", "status": "Unknown", "reason": "Unreadable"}]
    return record


def test_an_unreadable_pod_is_nothing_if_its_workload_is_up_or_ignored(settled):
    fleet, shop = settled("ignore: [{workload: debug}]")
    replica = {"owner": "ReplicaSet/web"}
    shop.record(up("web-1", 300, **replica), _unreadable("web-2", 300, **replica), _unreadable("debug", 300))
    fleet.run(200, step=50)
    assert fleet.incidents() == []


def test_a_pod_that_cannot_be_read_fails_its_site_and_ends_no_incident(settled):
    fleet, shop = settled()
    shop.crash("till")
    fleet.run(200)
    shop.record(_unreadable("till", 500))
    fleet.run(600, step=30)
    assert fleet.incidents() == [("workload-down", 300, None), ("node-failing", 500, None)]
    shop.say(heartbeat=DAY)  # The view takes the database's clock.
    fleet.run(10)
    assert rows(fleet.database, "SELECT health, cause FROM nodes") == [("degraded", "till is unknown")]


def test_a_certificate_falls_due_by_itself_and_hides_no_other_failure(settled):
    fleet, shop = settled()
    certificate = {"certificate_until": round((START + 30 * DAY + 600) * 1000)}
    shop.say(**certificate)
    fleet.run(600, step=30)
    shop.say(**certificate, source_error="Docker does not answer")
    fleet.run(200)
    assert fleet.incidents() == [("node-failing", 600, None), ("node-failing", 900, None)]


def test_a_failing_source_mutes_the_workloads_and_ends_none_of_their_incidents(settled):
    fleet, shop = settled()
    shop.crash("till")
    fleet.run(200)
    shop.say(source_error="Docker does not answer")
    fleet.run(600, step=60)
    assert fleet.incidents("muted_by")[0] == ("workload-down", 300, None, "incident 2")
    shop.say()
    fleet.run(600, step=60)
    assert fleet.incidents("muted_by") == [
        ("workload-down", 300, None, None),
        ("node-failing", 500, 1100, None),
    ]


def test_forgetting_a_site_ends_its_incidents_and_one_that_never_reported_has_none(settled):
    fleet, shop = settled()
    enroll_nodes(fleet.database, ["unopened"])
    shop.cut()
    fleet.run(300, step=30)
    forget_node(fleet.database, "shop")
    fleet.restart_cloud()
    fleet.run(600, step=60)
    assert fleet.incidents("cause") == [("node-offline", 200, 600, "the site was forgotten")]
    assert told(fleet) == [("opened", "shop", None), ("ended", "shop", None)]


def test_a_first_report_tells_old_troubles_in_one_summary_and_no_old_history(sqlite_database):
    fleet = Fleet(sqlite_database)
    shop = fleet.add(pods=("till", "scale", "door", "lamp"))
    shop.cut()
    fleet.run(100, step=100)
    shop.crash("till")
    for _ in range(5):
        shop.crash("door")
        fleet.run(200, step=200)
        shop.start("door")
    fleet.run(2900, step=3000)
    shop.crash("scale")
    shop.record(up("lamp", 4000, 3990, (1, 0, 3990), restarts=1, policy="Always"))
    shop.say(disk_used_pct=99)
    fleet.run(10)
    shop.reconnect()
    fleet.run(600)
    assert fleet.incidents() == [
        ("workload-down", 100, None),
        ("workload-down", 4000, None),
        ("node-failing", 4010, None),
    ]
    assert {(each.at, each.event, each.occasion) for each in fleet.told} == {(4140, "opened", "summary")}


def test_an_upgrade_tells_the_whole_fleets_old_troubles_at_one_time(sqlite_database):
    fleet = Fleet(sqlite_database)
    fleet.tracks = False
    gone, down, was_down, lost = map(fleet.add, ("gone", "down", "was-down", "lost"))
    fleet.run(60, step=30)
    gone.cut()
    down.crash("till")
    was_down.crash("till")
    fleet.run(600, step=30)
    was_down.start("till")
    fleet.run(60, step=30)
    lost.cut()
    fleet.now, fleet.tracks = 2000, True
    fleet.restart_cloud()
    fleet.run(600)
    assert [each[3] for each in fleet.incidents("node")] == ["gone", "down", "lost"]
    assert {(each.at, each.event, each.occasion) for each in fleet.told} == {(2220, "opened", "summary")}


def test_a_site_that_was_offline_gets_its_heartbeats_time_after_the_clouds_return(sqlite_database):
    fleet = Fleet(sqlite_database, heartbeat=80)
    slow, lost = fleet.add("slow"), fleet.add("lost")
    fleet.run(400, step=80)
    slow.cut()
    lost.cut()
    fleet.tracks = False
    fleet.run(260)
    fleet.now, fleet.tracks = 5000, True
    fleet.restart_cloud()
    fleet.run(230)
    slow.reconnect()
    fleet.run(400)
    assert fleet.incidents("node") == [("node-offline", 320, None, "lost")]
    assert fleet.told[0].at == 5250


@pytest.mark.parametrize(
    ("broker_away_s", "back_after_s", "is_told"), [(10, 110, True), (10, 80, False), (200, 110, False)]
)
def test_only_a_cloud_incident_starts_an_outages_wait_again(settled, broker_away_s, back_after_s, is_told):
    fleet, shop = settled()
    fleet.run(10)
    shop.cut()
    fleet.run(100, step=30)
    fleet.run(1)
    fleet.restart_cloud()
    fleet.problems["broker"] = "the connection was refused"
    fleet.run(broker_away_s)
    fleet.problems["broker"] = None
    fleet.run(back_after_s - 10)
    shop.reconnect()
    fleet.run(200, step=50)
    assert [each.event for each in fleet.told if each.subject == "shop"] == ["opened", "ended"] * is_told


def test_a_clock_that_is_set_back_delays_nothing_for_long(settled):
    fleet, shop = settled()
    fleet.now = 5300
    shop.say(disk_used_pct=99)
    fleet.run(60, step=30)
    fleet.now, shop.heartbeat_at = 1000, 0
    fleet.restart_cloud()
    fleet.run(200, step=50)
    assert [each[1:3] for each in fleet.told] == [("opened", "node-failing")]


def test_a_quiet_fleet_costs_no_write_and_reads_no_site(settled):
    fleet, shop = settled()
    shop.crash("till")
    fleet.run(200)
    statements = []
    event.listen(fleet.database.engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    event.listen(fleet.database.engine, "commit", lambda _: statements.append("COMMIT"))
    fleet.tracker.tick([fleet.problems], START + 510)
    fleet.tracker.search(START + 510)
    fleet.tracker.tick([fleet.problems], START + 511)
    assert not fleet.tracker.has_work and statements and "COMMIT" not in statements
