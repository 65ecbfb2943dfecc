import pytest

from podcourier.cloud.ingest.nodes.queries import enroll_nodes
from podcourier.cloud.store.schema import tables, views
from podcourier_schemas import decode
from podcourier_schemas.limits import REPORT_RUNS
from tests.cloud.ingest.timing.machine import Machine, changes, downtimes, outages, read
from tests.support.pair import START
from tests.support.samples.sites import HOUR, FakeSite, record


@pytest.fixture
def shop(sqlite_database):
    """Its clock is an hour fast. It was last heard at 90, and it is now 100."""
    machine = Machine(sqlite_database, clock_error=HOUR).start()
    machine.wait(100)
    return machine


def test_a_silent_cut_starts_when_the_site_was_last_heard(database):
    shop = Machine(database).start()
    shop.wait(100)
    shop.is_heard = False
    shop.wait(200)
    assert outages(database) == [(90, None, None)]
    assert read(database, views.nodes, "state_since", "booted_at") == [(90, -3600)]
    shop.restore_link()
    assert (outages(database), downtimes(database)) == ([(90, 300, "link")], [])


@pytest.mark.parametrize(("will_after", "since"), [(0, 100), (60, 90)])
def test_a_will_dates_the_outage_only_if_no_heartbeat_was_missed(shop, will_after, since):
    shop.is_heard = False
    shop.wait(will_after)
    shop.is_heard = True
    shop.send_will()
    shop.connect()
    assert outages(shop.database) == [(since, 100 + will_after, "link")]


@pytest.mark.parametrize(
    ("end", "reboots", "since", "kind"),
    [
        ("lose_power", True, 90, "power"),
        ("kill", True, 100, "power"),
        ("stop", True, 100, "shutdown"),
        ("lose_power", False, 90, "agent"),
        ("kill", False, 100, "agent"),
        ("stop", False, 100, "agent"),
    ],
)
@pytest.mark.parametrize(("away", "wiped"), [(20, False), (200, False), (200, True)])
def test_each_way_to_go_has_its_start_and_kind(shop, end, reboots, away, since, kind, wiped):
    getattr(shop, end)()
    shop.wait(away)
    shop.clock_error = 0
    if reboots:
        shop.boot(ago=10)
    if wiped:
        shop.wipe()
    shop.start()
    assert outages(shop.database) == [(since, 100 + away, kind)]
    assert downtimes(shop.database) == [(kind, since, 100 + away)] + [("gap", 90, 300)] * wiped
    assert read(shop.database, views.nodes, "booted_at") == [(90 + away if reboots else -3600,)]


def test_every_boot_in_one_outage_is_known(shop):
    shop.is_heard = False
    shop.wait(100)
    for end in (shop.stop, shop.lose_power, shop.stop):
        shop.relabel("till")
        end()
        shop.wait(50)
        shop.boot(ago=10)
        shop.start()
        shop.wait(100)
    shop.clock_error = 0
    shop.restore_link()
    assert outages(shop.database) == [(90, 650, "power")]
    assert downtimes(shop.database) == [("shutdown", 200, 250), ("power", 350, 400), ("shutdown", 500, 550)]
    assert changes(shop.database)[1:] == [("till", at, True) for at in (200, 350, 500)]
    shop.wait(60)
    assert len(shop.outbox.counters.runs) == 1


def test_boots_with_no_hardware_clock_keep_their_order_and_length(sqlite_database):
    shop = Machine(sqlite_database).start()
    shop.is_heard = False
    for _ in range(3):
        shop.wait(100)
        shop.relabel("till")
        shop.stop()
        shop.wait(50)
        shop.boot(ago=10)
        shop.clock_error = 10 - START - shop.now
        shop.start()
    shop.restore_link()
    assert downtimes(shop.database) == [
        ("shutdown", 100, 110),
        ("shutdown", 210, 220),
        ("shutdown", 320, 450),
    ]
    assert changes(shop.database)[1:] == [("till", at, True) for at in (100, 210, 320)]


def test_an_agent_that_restarts_all_the_time_forgets_no_boot(shop):
    shop.is_heard = False
    for number in range(REPORT_RUNS + 5):
        shop.stop()
        shop.wait(5)
        if number in (1, 3):
            shop.boot(ago=1)
        shop.start()
    shop.restore_link()
    assert [each for each in downtimes(shop.database) if each[0] != "agent"] == [
        ("shutdown", 105, 110),
        ("shutdown", 115, 120),
    ]


def test_a_suspended_machine_keeps_its_times_and_nothing_is_claimed_of_its_sleep(shop):
    with shop.frozen(asleep=500):
        pass
    shop.wait(10)
    shop.crash("till")
    assert (outages(shop.database), downtimes(shop.database)) == ([(90, 600, "link")], [("gap", 100, 600)])
    assert changes(shop.database)[-1] == ("till", 610, False)


def test_a_state_from_a_backup_claims_no_downtime_that_it_cannot_know(shop):
    backup = shop.disk.serialize()
    shop.stop()
    shop.wait(10)
    shop.start()
    shop.lose_power()
    shop.wait(200)
    shop.wipe(backup)
    shop.boot(ago=10)
    shop.start()
    assert outages(shop.database) == [(100, 110, "agent"), (110, 310, "power")]
    assert downtimes(shop.database) == [("agent", 100, 110), ("gap", 110, 310)]


def test_a_clone_that_ran_all_along_is_no_restart(shop):
    clone = Machine(shop.database)
    clone.boot()
    clone.wipe(shop.disk.serialize())
    clone.is_heard, clone.pods, clone.now = False, shop.pods, 50
    clone.start()
    clone.now = shop.now
    clone.restore_link()
    assert (outages(shop.database), downtimes(shop.database)) == ([], [])


def test_the_clouds_absence_is_no_outage_but_what_is_recorded_in_it_is_offline(shop):
    shop.cloud_runs = False
    shop.wait(5)
    shop.crash("till")
    shop.wait(500)
    shop.start_cloud()
    shop.wait(100)
    shop.run_pod("till")
    assert outages(shop.database) == []
    assert changes(shop.database) == [("till", 0, False), ("till", 105, True), ("till", 705, False)]


def test_a_cut_that_began_while_the_cloud_was_away_starts_when_the_site_was_last_heard(shop):
    shop.cloud_runs = shop.is_heard = False
    shop.wait(40)
    shop.start_cloud()
    shop.wait(100)
    shop.restore_link()
    assert outages(shop.database) == [(90, 240, "link")]


@pytest.mark.parametrize(("reboots", "outage"), [(True, (90, 720, "shutdown")), (False, (400, 420, "agent"))])
def test_a_restart_while_the_cloud_was_away_shows(shop, reboots, outage):
    shop.cloud_runs = False
    shop.wait(300)
    shop.stop()
    shop.wait(20)
    if reboots:
        shop.boot(ago=5)
    shop.start()
    shop.wait(300)
    shop.start_cloud()
    shop.connect()
    assert (outages(shop.database), downtimes(shop.database)) == ([outage], [(outage[2], 400, 420)])


def test_each_restart_of_the_agent_while_the_cloud_was_briefly_away_has_its_own_length(shop):
    shop.cloud_runs = False
    for _ in range(2):
        shop.wait(20)
        shop.stop()
        shop.wait(5)
        shop.start()
    shop.wait(20)
    shop.start_cloud()
    shop.connect()
    assert outages(shop.database) == [(120, 125, "agent"), (145, 150, "agent")]


def test_a_report_that_is_stored_after_its_agents_goodbye_ends_no_outage(shop):
    """Two members of a group may store them in that order."""
    on_the_way, send = [], shop.send
    shop.send = lambda payload: on_the_way.append(payload) or []
    shop.crash("till")
    shop.send = send
    shop.stop()
    send(*on_the_way)
    assert outages(shop.database) == [(100, None, None)]
    assert changes(shop.database)[-1] == ("till", 100, False)
    shop.wait(200)
    shop.start()
    assert outages(shop.database) == [(100, 300, "agent")]


def test_the_wait_after_enrolment_is_no_outage_and_a_scripts_outage_has_no_kind(database):
    enroll_nodes(database, ["shop"])
    site = FakeSite(database, "shop", heartbeat=30)
    site.report(record("till"), now=START)
    site.bye(now=START + 10)
    site.report(now=START + 50)
    assert outages(database) == [(10, 50, None)]
    assert changes(database) == [("till", 0, False)]


def test_an_idle_edge_writes_nothing_and_its_heartbeats_have_no_times(shop):
    written = shop.disk.total_changes
    shop.wait(200)
    heartbeat = shop.delivery.next_report(shop.delivery.wake_at, START + shop.clock_error + 330)
    assert shop.disk.total_changes == written
    assert set(decode(heartbeat)) == {"stream", "after", "conn", "n", "live"}


def test_a_site_with_no_pods_lists_its_runs_only_once(sqlite_database):
    shop = Machine(sqlite_database)
    shop.pods = {}
    shop.start().wait(100)
    heartbeat = decode(shop.delivery.next_report(shop.delivery.wake_at, START + 120))
    assert "uptime" not in heartbeat and "runs" not in heartbeat["node"]
    assert read(shop.database, views.nodes, "booted_at") == [(-3600,)]


def test_the_daily_restatement_has_no_uptimes(shop):
    shop.outbox.start_new_stream(None, daily=True)
    [row] = shop.outbox.oldest(10**6, 10)
    assert {"Restated", "Uptime", "Missed"} & row.record.keys() == {"Restated"}


@pytest.mark.parametrize(("reboots", "kind"), [(False, "link"), (True, "power")])
def test_a_run_that_only_an_older_cloud_heard_still_gives_the_kind(shop, reboots, kind):
    with shop.database.writing() as connection:
        connection.execute(tables.node_rows.update().values(timeline_json=None))
    shop.is_heard = False
    shop.wait(200)
    if reboots:
        shop.boot(ago=10)
        shop.start()
    shop.restore_link()
    assert outages(shop.database) == [(90, 300, kind)]
    assert downtimes(shop.database) == [("power", 90, 300)] * reboots
