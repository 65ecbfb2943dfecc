"""400 shops, through the notifier to a webhook. Their outages and returns are spread over 30 s."""

import pytest

from tests.cloud.assess.incidents.fleet import Fleet
from tests.cloud.assess.shop import START
from tests.cloud.notify.rig import Rig, route
from tests.support.receivers import Hook

_CLOSED = 'closed: [{nodes: "kind=shop", time_zone: UTC, from: "00:10", to: "08:00"}]'
_OPENS = 8 * 3600


@pytest.fixture
def hook():
    with Hook() as listening:
        yield listening


def _spread(fleet, sites, action):
    for part in range(6):
        for site in sites[part::6]:
            action(site)
        fleet.run(5, step=5)


def _fleet(database, hook, rules=""):
    fleet, notifier = Fleet(database, rules), Rig(database, route(hook))

    def notify():
        notifier.now = START + fleet.now
        notifier.run(0)

    fleet.after_step = notify
    regions = ["north"] * 150 + ["south"] * 250
    sites = [fleet.add(f"shop-{n}", kind="shop", region=region) for n, region in enumerate(regions)]
    fleet.run(180, step=150)
    return fleet, sites


def test_a_dead_broker_is_one_incident_and_blames_no_site(sqlite_database, hook):
    fleet, sites = _fleet(sqlite_database, hook)
    fleet.problems["broker"] = fleet.problems["feed"] = "the connection was refused"
    for site in sites:
        site.cut()
    fleet.run(1799, step=120)
    fleet.run(1)
    fleet.problems["broker"] = None
    fleet.run(10)
    fleet.problems["feed"] = None
    _spread(fleet, sites, lambda site: site.reconnect())
    fleet.run(240, step=120)
    fleet.run(20)
    assert fleet.incidents("workload") == [("cloud", 180, 1980, "broker")]
    assert [[bool(each["ended_at"]) for each in message["incidents"]] for message in hook.messages] == [
        [False],
        [True],
    ]


def test_a_regions_uplink_is_at_most_three_messages_each_way(sqlite_database, hook):
    fleet, sites = _fleet(sqlite_database, hook)
    north, south = sites[:150], sites[150:]
    for site in south:  # They only cost time.
        site.say(heartbeat=3600)
    _spread(fleet, north, lambda site: site.say())
    _spread(fleet, north, lambda site: site.cut())
    fleet.run(150, step=5)
    for site in north[::10]:
        site.crash("till")
    fleet.run(600, step=200)
    for site in north[::20]:
        site.start("till")
    failing = len(hook.messages)
    assert 1 <= failing <= 3
    assert sorted(each["node"] for each in hook.incidents) == sorted(site.name for site in north)

    _spread(fleet, north, lambda site: site.reconnect())
    fleet.run(80, step=40)
    fleet.run(70, step=5)
    fleet.run(600, step=300)
    returning = [each for message in hook.messages[failing:] for each in message["incidents"]]
    assert 1 <= len(hook.messages) - failing <= 3
    assert sum(each["kind"] == "node-offline" and bool(each["ended_at"]) for each in returning) == 150
    assert (
        sorted(bool(each["ended_at"]) for each in returning if each["workload"]) == [False] * 7 + [True] * 8
    )


def test_shops_that_close_tell_nobody_and_one_that_does_not_open_does(sqlite_database, hook):
    fleet, sites = _fleet(sqlite_database, hook, _CLOSED)
    fleet.run(400, step=400)
    for site in sites[::4]:  # These stop their tills just before closing.
        site.crash("till", code=0)
    fleet.run(10)
    _spread(fleet, sites, lambda site: site.cut())
    fleet.run(_OPENS - 30 - fleet.now, step=7000)
    assert {each[3] for each in fleet.incidents("muted_by")} == {"rule closed"}
    for site in sites[::4]:
        site.start("till")
    fleet.run(40, step=40)
    _spread(fleet, sites[:-1], lambda site: site.reconnect())
    fleet.run(160, step=80)
    fleet.run(320, step=160)
    assert [(each["kind"], each["node"], each["ended_at"]) for each in hook.incidents] == [
        ("node-offline", "shop-399", None)
    ]
    assert fleet.told[0].at == _OPENS + 120
