"""Sites that go silent or return one after another, through the real ingest, tracker and outbox."""

from tests.cloud.assess.incidents.fleet import Fleet
from tests.cloud.assess.shop import START
from tests.cloud.notify.rig import Rig, route
from tests.support.samples.sites import MINUTE


def test_the_third_message_waits_for_the_receivers_sites_that_follow_and_for_no_other(database, hook):
    fleet, rig = Fleet(database, heartbeat=60), Rig(database, route(hook, "region=north"))
    north = [fleet.add(f"north-{number}", region="north") for number in range(4)]
    south = fleet.add("south", region="south")
    fleet.add("steady", region="north")
    sent_at = []

    def notify():
        rig.now = START + fleet.now
        rig.run(0)
        sent_at.extend([fleet.now] * (len(hook.messages) - len(sent_at)))

    fleet.after_step = notify
    fleet.run(2 * MINUTE, step=MINUTE)
    for change in ("cut", "reconnect"):
        for site in (*north, south):
            getattr(site, change)()
            fleet.run(MINUTE, step=20)
        fleet.run(2 * MINUTE, step=20)
    assert [len(each["incidents"]) for each in hook.messages] == [1, 1, 2] * 2
    assert [at - sent_at[index // 3 * 3] for index, at in enumerate(sent_at)] == [0, 60, 180] * 2
