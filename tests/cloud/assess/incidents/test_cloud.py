"""The cloud's own incidents. --alert-after is 120, and each story starts at 300."""

from podcourier.cloud.assess.incidents.members import Members, problems_of
from podcourier.cloud.assess.incidents.tracker import Tracker
from podcourier.cloud.process.stats import NOT_CONNECTED_YET, Stats
from tests.cloud.assess.incidents.fleet import WAIT
from tests.cloud.assess.shop import START


def test_a_part_that_fails_is_one_incident_across_a_restart_and_mutes_no_site(settled):
    fleet, shop = settled()
    fleet.problems["forwarder"] = "the API server\nrefuses us"
    shop.cut()
    fleet.run(200, step=20)
    fleet.problems = {"broker": NOT_CONNECTED_YET}
    fleet.restart_cloud()
    fleet.run(2, step=1)
    fleet.problems = {"broker": None, "forwarder": "the API server refuses us"}
    fleet.run(98, step=50)
    fleet.problems["forwarder"] = None
    fleet.run(200, step=20)
    assert fleet.incidents("cause", "muted_by") == [
        ("node-offline", 200, None, "3 heartbeats missed", None),
        ("cloud", 300, 600, "the API server refuses us", None),
    ]
    assert [(each.event, each.subject) for each in fleet.told] == [
        ("opened", "shop"),
        ("opened", "forwarder"),
        ("ended", "forwarder"),
    ]


def test_a_problem_with_any_characters_is_stored(settled, database):
    fleet, _ = settled(database=database)
    fleet.problems = problems_of(Stats({"broker": None, "rules": "cannot read r\udcff\0.yaml"}))
    fleet.run(180, step=60)
    assert fleet.incidents("workload") == [("cloud", 300, None, "rules")]


def test_a_dead_broker_mutes_the_open_incidents_and_ends_none(settled):
    fleet, shop = settled()
    shop.crash("till")
    fleet.run(200, step=20)
    fleet.problems["broker"] = "the connection was refused"
    fleet.run(600, step=60)
    assert fleet.incidents("muted_by") == [
        ("workload-down", 300, None, "incident 2"),
        ("cloud", 500, None, None),
    ]
    fleet.problems["broker"] = None
    shop.reconnect()
    fleet.run(300, step=30)
    assert fleet.incidents("muted_by") == [("workload-down", 300, None, None), ("cloud", 500, 1100, None)]
    assert len(fleet.told) == 3


def test_the_parts_that_fail_with_the_store_are_no_incidents(settled):
    fleet, _ = settled()
    fleet.problems |= dict.fromkeys(("store", "feed", "assessor"), "the disk is full")
    fleet.run(600, step=60)
    fleet.problems |= {"store": None, "feed": None}
    fleet.run(200)
    assert fleet.incidents("workload") == [("cloud", 900, None, "assessor")]


def test_the_leader_of_a_group_tells_of_every_member_and_hears_through_any(settled, database):
    fleet, shop = settled(database=database)
    leader, other = Members(database, Stats()), Members(database, Stats())
    shop.cut()
    fleet.tracks = False
    fleet.run(200, step=50)
    for at in (500, 620):
        leader.share({"broker": "no route"})
        other.share({"broker": None, "feed": None, "forwarder": "it is refused"})
        fleet.tracker.tick([{"broker": "no route"}, *leader.others()], START + at)
        fleet.tracker.work(START + at)
    assert sorted(fleet.incidents("workload", "muted_by")) == [
        ("cloud", 500, None, "broker", None),
        ("cloud", 500, None, "forwarder", None),
        ("node-offline", 200, None, None, None),
    ]


def test_a_leader_that_was_replaced_while_it_decided_stores_nothing(settled, database):
    fleet, shop = settled(database=database)
    shop.crash("till")
    fleet.run(10)

    class Frozen:
        """The old leader's store. The new leader does the same step before the old one can write."""

        reading = database.reading

        def writing(self):
            fleet.now = 420
            fleet.run(10)
            return database.writing()

    old = Tracker(Frozen(), WAIT, START)
    old.tick([fleet.problems], START + 420)
    while old.has_work:
        old.work(START + 420)
    fleet.run(10)
    assert fleet.incidents() == [("workload-down", 300, None)] and len(fleet.told) == 1


def test_work_on_the_broker_within_a_silence_of_the_fleet_is_recorded_and_not_told(settled):
    fleet, shop = settled()
    fleet.silence(600)
    fleet.problems["broker"] = "the connection was refused"
    fleet.run(550, step=50)
    assert fleet.incidents("muted_by") == [("cloud", 300, None, "silence 1")]
    fleet.problems["broker"] = None
    shop.reconnect()
    fleet.run(400, step=50)
    assert fleet.incidents("muted_by") == [("cloud", 300, 850, "silence 1")] and not fleet.told


def test_a_failure_that_outlasts_the_silence_is_told_after_it(settled):
    fleet, _ = settled()
    fleet.silence(300)
    fleet.silence(3000, node="shop")
    fleet.silence(3000, workload="*")
    fleet.problems["forwarder"] = "the API server refuses us"
    fleet.run(500, step=20)
    assert [(each.at, each.event, each.subject) for each in fleet.told] == [(720, "opened", "forwarder")]
    assert fleet.incidents("muted_by") == [("cloud", 300, None, None)]
    fleet.silence(40)
    fleet.run(20)
    assert fleet.incidents("muted_by") == [("cloud", 300, None, "silence 4")]
    fleet.run(40)
    assert fleet.incidents("muted_by") == [("cloud", 300, None, None)]


def test_an_ending_certificate_mutes_no_site_and_outlasts_a_restart_without_the_broker(settled):
    fleet, shop = settled()
    ending = {"broker": None, "broker certificate": "it ends on Friday"}
    fleet.problems = dict(ending)
    shop.crash("till")
    fleet.run(200, step=20)
    assert fleet.incidents("muted_by") == [("cloud", 300, None, None), ("workload-down", 300, None, None)]
    fleet.problems = {"broker": "the connection was refused"}
    fleet.restart_cloud()
    fleet.run(300, step=20)
    fleet.problems = dict(ending)
    shop.reconnect()
    fleet.run(200, step=20)
    fleet.problems["broker certificate"] = None
    fleet.run(200, step=20)
    assert [each for each in fleet.incidents("workload") if each[-1] == "broker certificate"] == [
        ("cloud", 300, 1000, "broker certificate")
    ]
