"""What the alarm reads while the store works, and uses once it fails."""

from podcourier.cloud.store import bulk
from podcourier.cloud.store.schema.incident_tables import SilenceRow, silence_rows
from tests.cloud.notify.rig import ALERT_AFTER, Rig, route, told
from tests.support.samples.sites import HOUR, MINUTE


def test_a_silence_of_the_whole_fleet_holds_back_the_notice(sqlite_database, hook):
    rig = Rig(sqlite_database, route(hook))
    now = round(rig.now * 1000)
    fleet = SilenceRow(None, None, None, None, False, now, now + 10 * MINUTE * 1000)
    with sqlite_database.writing() as connection:
        bulk.insert(connection, silence_rows, [fleet, fleet._replace(node="a", until=now + HOUR * 1000)])
    rig.run(0)
    rig.store_problem, rig.is_leader = "The disk is full", False
    rig.run(10 * MINUTE + ALERT_AFTER - 1)
    assert not hook.requests
    rig.run(2)
    assert len(told(hook)) == 1


def test_a_failure_has_a_higher_id_than_the_incidents_before_it(database, hook):
    rig = Rig(database, route(hook))
    rig.run(0)
    before = rig.open(is_told=False)
    rig.run(3)
    rig.store_problem, rig.is_leader = "The disk is full", False
    rig.run(ALERT_AFTER + 1)
    assert told(hook) == [[before + 1]]
