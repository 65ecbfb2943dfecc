"""What each receiver is told, and when it is tried again."""

import time
from itertools import pairwise

from podcourier.cloud.notify.outbox import MOST_INCIDENTS, Outbox
from podcourier.cloud.store import bulk
from podcourier.cloud.store.schema import incident_tables, notify_tables, views
from podcourier.doctor.cloud import check_outbox
from tests.cloud.notify.rig import Rig, route, told
from tests.support.receivers import Answer
from tests.support.samples.crashes import crashed, log_of, send_logs
from tests.support.samples.sites import DAY, HOUR, MINUTE, FakeSite, assess, record, rows

OUTBOX = ("incident_event_rows", "announced_rows", "routed_rows", "queued_rows", "message_rows")


def left_over(database):
    return [table for table in OUTBOX if rows(database, f"SELECT 1 FROM {table}")]


def test_a_start_and_its_end_are_told_as_rows_and_leave_nothing_behind(database, hook):
    rig = Rig(database, route(hook))
    rig.label("shop 1", region="north")
    till, broker = rig.open("shop 1"), rig.open(None, "cloud", "broker")
    rig.run()
    first, second = hook.incidents
    assert list(first) == [*views.incidents.c.keys(), "labels", "log", "url"]
    assert (first["labels"], first["started_at"]) == ({"region": "north"}, "2103-02-04T02:38:00Z")
    assert first["url"] == f"https://fleet.example/pods/#/incident?id={till}"
    assert (second["labels"], second["url"]) == ({}, f"https://fleet.example/pods/#/incident?id={broker}")
    rig.end(till)
    rig.end(broker)
    rig.run()
    assert told(hook) == [[till, broker], [-till, -broker]]
    assert hook.incidents[-1]["notified_at"] == "2103-02-04T02:40:08Z"
    assert left_over(database) == []


def test_with_no_receiver_nothing_piles_up_and_nothing_counts_as_notified(sqlite_database):
    rig = Rig(sqlite_database)
    rig.end(rig.open())
    rig.run()
    assert left_over(sqlite_database) == []
    assert rows(sqlite_database, "SELECT notified_at FROM incidents") == [(None,)]


def test_an_end_goes_where_its_start_went_whatever_the_labels_and_routes_have_become(database, hook, other):
    rig = Rig(database, route(hook, "region=north"), route(other, "region=south"))
    rig.label("shop-1", region="north")
    till = rig.open()
    rig.run()
    rig.label("shop-1", region="south")
    rig.end(till)
    rig.restart(route(hook, kinds=["cloud"]), route(other))
    rig.run()
    assert (told(hook), told(other)) == ([[till], [-till]], [])


def test_a_receiver_that_two_routes_name_is_told_once_and_only_of_their_kinds(sqlite_database, hook):
    rig = Rig(sqlite_database, route(hook, kinds=["cloud", "crash-loop"]), route(hook, kinds=["crash-loop"]))
    _, loop = rig.open(), rig.open(kind="crash-loop")
    rig.run()
    assert told(hook) == [[loop]]


def test_a_receiver_added_later_gets_what_is_open_in_one_summary_and_no_history(database, hook, other):
    rig = Rig(database, route(hook))
    over, *still_open = (rig.open(f"shop-{number}") for number in range(3))
    rig.open(muted_by="silence 1", is_told=False)
    rig.run()
    rig.end(over)
    rig.run()
    for _ in range(2):
        rig.restart(route(hook), route(other))
        rig.run()
    rig.end(still_open[0])
    rig.run()
    assert told(other) == [still_open, [-still_open[0]]]
    assert told(hook) == [[over, *still_open], [-over], [-still_open[0]]]


def test_a_receiver_that_is_left_out_for_a_while_still_gets_its_ends(sqlite_database, hook):
    rig = Rig(sqlite_database, route(hook))
    till = rig.open()
    rig.run()
    rig.restart()
    rig.end(till)
    rig.run()
    rig.restart(route(hook))
    rig.run()
    assert told(hook) == [[till], [-till]]


def test_a_receiver_that_is_down_loses_nothing_and_holds_up_no_other(database, hook, other):
    rig, hook.answer = Rig(database, route(hook), route(other)), Answer(503)
    first = rig.open()
    rig.run()
    later = []
    for number in range(3):
        later.append(rig.open(f"shop-{number}"))
        rig.run()
    for each in later:
        rig.end(each)
    rig.run()
    assert len(other.messages) == 5 and "503" in rig.problem() and rig.problem(1) is None
    assert next(iter(rig.stats.receivers.values())).waiting == 7
    with database.writing() as connection:  # As --keep-incidents or `forget` would.
        connection.execute(incident_tables.incident_rows.delete().filter_by(id=later[0]))
    hook.answer = Answer()
    rig.run(MINUTE)
    assert told(hook) == [[first], later, [-each for each in later]]
    assert rig.problem() is None


def test_a_receiver_that_missed_many_short_incidents_gets_their_starts_and_then_the_rest(database, hook):
    rig, hook.answer = Rig(database, route(hook)), Answer(503)
    first = rig.open("shop-0")
    rig.run(10)
    over = []
    for _ in range(5):
        over.append(rig.open())
        rig.end(over[-1])
    lasting = rig.open()
    hook.answer = Answer()
    rig.run(MINUTE)
    assert told(hook) == [[first], over, [*(-each for each in over), lasting]]


def test_a_return_stays_one_message_when_the_start_of_its_outage_still_waits(sqlite_database, hook):
    rig = Rig(sqlite_database, route(hook))
    outage = rig.open(kind="node-offline", workload=None)
    unseen = rig.open(offline=True, is_told=False)
    rig.end(unseen, "return")
    late = rig.open(workload="scale", occasion="return")
    for each in (late, outage):
        rig.end(each, "return")
    rig.run(MINUTE)
    assert told(hook) == [[outage, late], [-unseen, -late, -outage]]


def test_a_second_sender_does_not_drop_the_end_of_a_start_that_is_under_way(database, hook):
    rig, hook.answer = Rig(database, route(hook)), Answer(503)
    till = rig.open()
    rig.run(10)
    rig.end(till)
    rig.run(0)
    Outbox(database, rig.destinations[0]).write_message(rig.now)  # As a former leader that wakes up would.
    hook.answer = Answer()
    rig.run(MINUTE)
    assert told(hook) == [[till], [-till]]


def test_a_change_of_kind_is_told_once(sqlite_database, hook, other):
    rig = Rig(sqlite_database, route(hook), route(other, kinds=["crash-loop"]))
    told_before = rig.open()
    rig.run()
    not_yet_routed = rig.open("shop-2")
    for each in (told_before, not_yet_routed):
        rig.change(each, kind="crash-loop")
        rig.event(each, "opened")
    rig.run()
    assert told(hook)[1:] == told(other) == [[not_yet_routed, told_before]]


def test_two_returns_of_a_site_in_one_message_each_keep_their_crashes(sqlite_database, hook):
    rig, site = Rig(sqlite_database, route(hook)), FakeSite(sqlite_database, "shop-1")
    site.report(record("till", at=time.time() - 50), record("scale", at=time.time() - 50))
    site.report(crashed("till", time.time() - 2), crashed("scale", time.time() - 1))
    assess(sqlite_database)
    for (crash,) in rows(sqlite_database, "SELECT id FROM crashes ORDER BY happened_at"):
        rig.end(rig.open(offline=True, is_told=False), "return", {"total": 1, "ids": [crash]})
    rig.run()
    assert [[each["workload"] for each in told["crashes"]] for told in hook.incidents] == [
        ["till"],
        ["scale"],
    ]


def test_a_repeat_after_a_kill_has_the_same_id_and_content(database, hook):
    rig, hook.answer = Rig(database, route(hook)), Answer(500)
    till = rig.open()
    rig.run(10)
    rig.change(till, cause="exit code 4")
    rig.label("shop-1", region="north")
    rig.now += HOUR
    rig.restart(route(hook))
    hook.answer = Answer()
    rig.run()
    assert len(hook.requests) > 1 and told(hook) == [[till]]
    assert len({(each.headers["webhook-id"], each.body) for each in hook.requests}) == 1


def test_retries_are_at_most_30_s_apart_for_ten_minutes_after_the_newest_incident(sqlite_database, hook):
    rig, hook.answer = Rig(sqlite_database, route(hook)), Answer(502)
    for _ in range(2):
        rig.open()
        rig.attempted_at = [rig.now]
        rig.run(10 * MINUTE)
        assert max(later - earlier for earlier, later in pairwise([*rig.attempted_at, rig.now])) <= 30
        rig.attempted_at = []
        rig.run(10 * MINUTE)
        assert 4 <= len(rig.attempted_at) <= 11


def test_retry_after_is_honoured_across_a_restart(database, hook):
    rig = Rig(database, route(hook))
    hook.next_answers.append(Answer(429, {"Retry-After": 100}))
    till = rig.open()
    rig.run(50)
    [refused_at] = rig.attempted_at
    rig.restart(route(hook))
    rig.run(1)
    assert "429" in rig.problem()
    rig.run(100)
    assert rig.attempted_at == [refused_at + 100] and told(hook) == [[till]]


def test_after_three_days_only_what_is_still_open_is_told(database, hook):
    rig, hook.answer = Rig(database, route(hook)), Answer(503)
    over, lasting = rig.open(), rig.open("shop-2")
    rig.run()
    rig.end(over)
    rig.run(1)
    rig.now += 3 * DAY - MINUTE
    rig.run(0)
    assert hook.requests[-1].body == hook.requests[0].body and rig.attempted_at[-1] == rig.now
    rig.now += 2 * MINUTE
    hook.answer = Answer()
    rig.run(3 * MINUTE)
    assert told(hook) == [[lasting]]
    rig.end(lasting)
    rig.run()
    assert left_over(database) == []


def test_a_refusal_is_shown_and_not_retried_and_its_end_is_not_told(database, hook):
    rig = Rig(database, route(hook))
    hook.next_answers.append(Answer(400))
    refused = rig.open()
    rig.run(2 * MINUTE)
    assert [counts.given_up for counts in rig.stats.receivers.values()] == [1]
    rig.restart(route(hook))
    rig.end(refused)
    rig.run()
    assert len(hook.requests) == 1 and "refused" in rig.problem() and "400" in rig.problem()
    assert rows(database, "SELECT notified_at FROM incidents") == [(None,)]
    for table in vars(notify_tables).keys() & {*OUTBOX, "receiver_rows"}:
        assert "/hook" not in str(rows(database, f"SELECT * FROM {table}"))
    taken = rig.open()
    rig.run()
    assert told(hook) == [[taken]] and rig.problem() is None


def test_a_refusal_is_over_once_a_test_message_is_accepted(database, db, hook):
    rig, hook.answer = Rig(database, route(hook)), Answer(401)
    refused = rig.open()
    rig.run()
    assert [each.detail for each in check_outbox(db, [])] == [rig.problem()]
    hook.answer = Answer()
    assert check_outbox(db, [rig.destinations[0].key]) == []
    rig.run(0)
    assert rig.problem() is None
    rig.run(MINUTE)
    assert told(hook) == [[refused]]


def test_a_receivers_failure_goes_to_the_others_and_begets_no_other_failure(sqlite_database, hook, other):
    rig, other.answer = Rig(sqlite_database, route(hook), route(other)), Answer(503)
    failure = rig.open(None, "cloud", rig.destinations[0].part)
    rig.run()
    assert other.requests and rig.problem(1) is None
    till = rig.open()
    rig.run(MINUTE)
    assert "503" in rig.problem(1)
    other.answer = Answer()
    rig.run(MINUTE)
    assert (told(hook), told(other)) == ([[till]], [[failure], [till]])


def test_a_returning_site_is_one_message_with_its_crashes_and_their_last_lines(database, hook):
    rig, site = Rig(database, route(hook)), FakeSite(database, "shop-1")
    rig.now = time.time()
    site.report(record("till", at=rig.now - 50), record("scale", at=rig.now - 50))
    outage = rig.open(kind="node-offline", workload=None)
    rig.run()
    till, scale = crashed("till", time.time() - 2), crashed("scale", time.time() - 1)
    send_logs(site, log_of(till, "disk is malformed"), log_of(scale, "no paper"), records=[till, scale])
    assess(database)
    crashes = {"total": 5, "ids": [each for (each,) in rows(database, "SELECT id FROM crashes")]}
    unseen, lasting = rig.open(offline=True, is_told=False), rig.open(workload="scale", is_told=False)
    rig.end(unseen, "return", crashes)
    rig.end(outage, "return", crashes)
    rig.event(lasting, "opened", "return", crashes)
    rig.run()
    assert told(hook) == [[outage], [-unseen, -outage, lasting]]
    returned = hook.messages[-1]["incidents"]
    assert [each["log"] for each in returned] == ["disk is malformed", "no paper", "no paper"]
    assert [each.get("crashes_total") for each in returned] == [None, 5, None]
    assert [each["workload"] for each in returned[1]["crashes"]] == ["scale", "till"]


def test_an_end_marked_offline_is_not_told_where_its_start_was_refused(sqlite_database, hook):
    rig = Rig(sqlite_database, route(hook))
    hook.next_answers.append(Answer(400))
    till = rig.open(offline=True)
    rig.run()
    rig.end(till)
    rig.run()
    assert told(hook) == []


def test_a_whole_fleet_is_told_in_messages_of_a_bounded_size(database, hook):
    rig, count = Rig(database, route(hook)), MOST_INCIDENTS + 1
    offline = incident_tables.IncidentRow("node-offline", "shop", None, None, 0, None, None)
    events = [incident_tables.IncidentEventRow(number + 1, "opened", 0) for number in range(count)]
    with database.writing() as connection:
        bulk.insert(
            connection, incident_tables.incident_rows, [offline._replace(node=f"s{n}") for n in range(count)]
        )
        bulk.insert(connection, incident_tables.incident_event_rows, events)
    rig.run(10)
    assert told(hook) == [list(range(1, count)), [count]]


def alerts(request):
    """Each one's kind, region, and whether it fires: its end is then by the real clock, not the virtual one."""
    return [(a["labels"]["kind"], a["labels"].get("region"), a["endsAt"] < "2100") for a in request.json]


def test_alertmanager_is_reminded_of_an_alert_until_its_end_which_has_the_same_labels(database, hook):
    rig = Rig(database, route(hook, scheme="alertmanager+"))
    rig.label("shop-1", region="north")
    till = rig.open()
    rig.run(100)
    assert list(map(alerts, hook.requests)) == [[("workload-down", "north", True)]] * 4
    rig.label("shop-1", region="south")
    rig.change(till, kind="crash-loop")
    rig.event(till, "opened")
    rig.run(10)
    assert alerts(hook.requests[-1]) == [("workload-down", "north", False), ("crash-loop", "north", True)]
    rig.end(till)
    rig.run(100)
    assert alerts(hook.requests[-1]) == [("crash-loop", "north", False)]


def test_what_began_and_ended_while_alertmanager_was_down_is_left_firing(database, hook):
    rig, hook.answer = Rig(database, route(hook, scheme="alertmanager+")), Answer(503)
    till = rig.open()
    rig.run()
    rig.end(till)
    rig.run()
    rig.restart(route(hook, scheme="alertmanager+"))
    hook.answer = Answer()
    rig.run(100)
    assert alerts(hook.requests[-1]) == [("workload-down", None, True)]
    assert hook.requests[-1].json[0]["annotations"]["summary"].startswith("Resolved: till was down")
