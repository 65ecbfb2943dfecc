"""Real clouds that are killed, or lose their broker or their store, and what a receiver hears of it."""

import pytest

from tests.support.programs import wait_for_value, wait_until
from tests.support.receivers import Hook
from tests.support.relay import Relay
from tests.support.scripted import ask

QUICK = ("--alert-after", "1s", "--no-feed")


@pytest.fixture
def new_hook(cleanup):
    return lambda: cleanup.enter_context(Hook())


def story(hook):
    """Each start and end in the order told, as (its workload or else its kind, whether it is an end)."""
    return [(each["workload"] or each["kind"], bool(each["ended_at"])) for each in hook.incidents]


def assert_well_told(hook):
    """Each start is told once and before its end, and every repeat is the same."""
    bodies = {}
    for request in hook.requests:
        assert bodies.setdefault(request.headers["webhook-id"], request.body) == request.body
    told = [(each["id"], bool(each["ended_at"])) for each in hook.incidents if not each["offline"]]
    assert len(set(told)) == len(told)
    assert all((incident, False) in told[:at] for at, (incident, is_end) in enumerate(told) if is_end)


def test_a_dead_postgres_is_told_once_by_a_group_and_stops_the_pings(
    postgres, new_hook, start_cloud, cleanup
):
    hook, switches, db = new_hook(), [new_hook(), new_hook()], postgres.new_database()
    relay = cleanup.enter_context(Relay(postgres.port))
    by_relay = db.replace(str(postgres.port), str(relay.port), 1)
    members = [
        start_cloud(by_relay, "--group", "main", "--notify", hook.url, "--ping-url", switch.url, *QUICK)
        for switch in switches
    ]
    wait_until(lambda: all(switch.requests for switch in switches))

    relay.cut()
    for member in members:
        member.wait_for_log("--ping-url is not called")
    pings = [len(switch.requests) for switch in switches]
    wait_for_value(lambda: story(hook), [("store", False)])
    members[0].kill()
    assert [len(switch.requests) for switch in switches] == pings

    relay.restore()
    wait_for_value(lambda: story(hook), [("store", False), ("store", True)])
    wait_until(lambda: len(switches[1].requests) > pings[1])
    assert_well_told(hook)
    told = "SELECT id FROM incidents WHERE notified_at IS NOT NULL AND ended_at IS NOT NULL"
    assert ask(db, told) == ask(db, "SELECT id FROM incidents") == [(hook.incidents[0]["id"],)]
