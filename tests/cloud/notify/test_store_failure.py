"""The store's failure is told once without the store, and becomes an incident like any other."""

from podcourier.cloud.notify.store_failure.election import Claim, Election
from podcourier.cloud.notify.store_failure.notice import Notice
from podcourier.cloud.store.schema.incident_tables import incident_rows
from podcourier.link.broker import Broker
from tests.cloud.notify.rig import ALERT_AFTER, Rig, route, told
from tests.support.receivers import Answer
from tests.support.samples.sites import MINUTE, rows

CAUSE = "Cannot use the database"
LONG = ALERT_AFTER + MINUTE


def fail(rig, seconds):
    rig.run(0)
    rig.store_problem, rig.is_leader = CAUSE, False
    rig.run(seconds)
    rig.store_problem, rig.is_leader = None, True


def test_a_short_failure_is_nothing(sqlite_database, hook):
    rig = Rig(sqlite_database, route(hook))
    fail(rig, ALERT_AFTER - 1)
    rig.run(LONG)
    assert not hook.requests and not rows(sqlite_database, "SELECT id FROM incidents")


def test_the_time_that_a_locked_store_was_waited_for_counts(sqlite_database, hook):
    rig = Rig(sqlite_database, route(hook))
    rig.alarm.step(CAUSE, rig.destinations, rig.now, failing_for_s=ALERT_AFTER)
    assert rig.alarm.to_send.incident["started_at"] == "2103-02-04T02:38:00Z"


def test_a_leader_does_not_wait_for_a_store_that_fails(sqlite_database, hook):
    rig = Rig(sqlite_database, route(hook))
    rig.open()
    rig.run(0)
    rig.store_problem = CAUSE
    rig.run(LONG)
    assert [each["workload"] for each in hook.incidents] == ["store"]
    rig.store_problem = None
    rig.run()
    assert [each["workload"] for each in hook.incidents] == ["store", "till"]


def test_a_store_that_comes_and_goes_is_one_incident_with_one_id(database, hook, other):
    rig = Rig(database, route(hook), route(other, "region=north"))
    rig.run(0)
    before = rig.open(is_told=False)
    fail(rig, LONG)
    [start] = hook.incidents
    assert (start["kind"], start["cause"], start["ended_at"]) == ("cloud", CAUSE, None)
    rig.run(MINUTE)
    fail(rig, LONG)
    rig.run(LONG)
    assert told(hook) == [[start["id"]], [-start["id"]]] and not other.requests
    assert hook.incidents[1]["started_at"] == start["started_at"]
    ended = f"SELECT id FROM incidents WHERE id <> {before} AND ended_at > notified_at"
    assert rows(database, ended) == [(start["id"],)]
    fail(rig, LONG)
    assert told(hook)[2][0] > before


def test_a_receiver_that_missed_the_notice_gets_the_same_one_and_then_the_end_even_after_a_kill(
    database, hook, other
):
    rig, hook.answer, other.answer = Rig(database, route(hook), route(other)), Answer(503), Answer(404)
    fail(rig, LONG)
    rig.run(1)
    rig.restart(route(hook), route(other))
    hook.answer = other.answer = Answer()
    rig.run(LONG)
    [[start], end] = told(hook)
    assert end == [-start] and told(other) == []
    assert len({(each.headers["webhook-id"], each.body) for each in hook.requests[:-1]}) == 1


def test_a_restored_store_that_has_given_the_id_away_keeps_both_incidents(database, hook):
    rig = Rig(database, route(hook))
    fail(rig, LONG)
    rig.open(id=hook.incidents[0]["id"], is_told=False)
    rig.run(LONG)
    with database.reading() as connection:
        assert sorted(row.kind for row in connection.execute(incident_rows.select())) == [
            "cloud",
            "workload-down",
        ]
    assert [bool(each["ended_at"]) for each in hook.incidents] == [False, True]


def test_alertmanager_is_reminded_of_what_is_open_while_the_store_fails(sqlite_database, hook):
    rig = Rig(sqlite_database, route(hook, scheme="alertmanager+"))
    rig.open()
    rig.run()
    fail(rig, 20 * MINUTE)
    assert rig.now - rig.attempted_at[-1] <= 30
    assert [each["labels"]["kind"] for each in hook.requests[-1].json] == ["workload-down", "cloud"]


def test_a_member_waits_for_one_that_sends_and_takes_over_its_notice_when_it_is_gone():
    election, notice = Election(Broker.parse("mqtt://127.0.0.1"), "main"), Notice({"id": 7}, 0)
    assert election.take_part(None, False, 10) == (False, None)
    election.hear(Claim(False, "z", notice), 11)
    assert election.take_part(None, False, 12) == (False, notice)
    assert election.take_part(notice, False, 16) == (True, notice)
    election.hear(Claim(True, "", None), 17)
    assert election.take_part(notice, True, 17) == (True, notice)
