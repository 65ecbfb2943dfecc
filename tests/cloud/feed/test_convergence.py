"""Whatever the broker holds, the feed brings it to equal the store."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from podcourier.cloud.feed import Feed
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.watch import poll
from podcourier.link.broker import Broker
from tests.support.programs import wait_for_value, wait_until
from tests.support.relay import Relay
from tests.support.servers import Mosquitto
from tests.support.sites import FakeSite, record, removal
from tests.support.subscriber import ROOT, Subscriber, fed_pods, retained

pytestmark = pytest.mark.slow
PODS = f"{ROOT}/pods/shop-1/default"


class Leader:
    """The feed of one cloud process."""

    def __init__(self, database, via):
        self.stats, self._database, self._changes, self._stop = (
            Stats(),
            database,
            Changes(),
            threading.Event(),
        )
        self.notice_changes()
        thread = ThreadPoolExecutor(1)
        self._ended = thread.submit(
            Feed(Broker.parse(via.url), database, self._changes, self.stats).run, self._stop
        )
        thread.shutdown(wait=False)

    def notice_changes(self):
        poll(self._database, self._changes)

    def close(self):
        self._stop.set()
        self._ended.result(60)


@pytest.fixture
def lead(sqlite_database, cleanup):
    def start(via):
        leader = Leader(sqlite_database, via)
        cleanup.callback(leader.close)
        return leader

    return start


@pytest.fixture
def site(sqlite_database):
    return FakeSite(sqlite_database, "shop-1")


def test_what_a_former_leader_wrote_late_does_not_replace_its_successors(site, mosquitto, lead, cleanup):
    relay = cleanup.enter_context(Relay(mosquitto.port))
    site.report(record("till"))
    former = lead(relay)
    wait_for_value(lambda: len(retained(mosquitto.port, f"{ROOT}/#")), 2)

    relay.slow(200)  # Its next message takes over two seconds to arrive.
    sent, passed = former.stats.feed_messages, relay.bytes["up"]
    site.report(record("till", restarts=1))
    former.notice_changes()
    wait_until(lambda: former.stats.feed_messages > sent)
    former.close()
    site.report(record("till", restarts=2))
    lead(mosquitto)
    wait_for_value(lambda: fed_pods(mosquitto.port, "shop-1"), {"till": 2})
    wait_until(lambda: relay.bytes["up"] > passed + 200)
    assert fed_pods(mosquitto.port, "shop-1") == {"till": 2}


def test_what_others_wrote_or_emptied_is_repaired_and_nothing_else_is_published(site, mosquitto, lead):
    site.report(*map(record, ("till", "scale", "door")))
    leader = lead(mosquitto)
    wait_for_value(lambda: len(retained(mosquitto.port, f"{ROOT}/#")), 4)
    right = retained(mosquitto.port, f"{ROOT}/#")
    wrong = {
        f"{PODS}/till": record("till", restarts=9),
        f"{PODS}/scale": b"",
        f"{PODS}/removed": record("removed"),
        f"{ROOT}/nodes/shop-1": {"state": "offline"},
        f"{ROOT}/workloads/forgotten/default/till": {"health": "up"},
    }
    with Subscriber(mosquitto.port) as other:
        for topic, payload in wrong.items():
            other.publish(topic, payload, retain=True)
        other.catch_up()
    wait_for_value(lambda: retained(mosquitto.port, f"{ROOT}/#"), right, timeout=30)
    assert leader.stats.feed_messages == len(right) + len(wrong)


@pytest.mark.parametrize("live", [0, 240], ids=["behind leftovers", "behind live pods"])
def test_removed_pods_that_the_broker_dropped_from_a_read_back_are_emptied(
    site, lead, tmp_path, cleanup, live
):
    def large(name):
        made = record(name)
        return made | {"Status": made["Status"] | {"message": "x" * 55_000}}

    broker = Mosquitto(tmp_path, "allow_anonymous true\nmax_queued_messages 10\nlog_type debug")
    cleanup.callback(broker.kill)
    names = [f"pod-{n}" for n in range(260)]
    for name in names:
        site.report(large(name))
    first = lead(broker)
    wait_until(lambda: retained(broker.port, f"{ROOT}/nodes/+"))
    first.close()

    site.report(*map(removal, names[live:]))
    relay = cleanup.enter_context(Relay(broker.port))
    relay.slow(100_000_000)
    second = lead(relay)
    wait_for_value(
        lambda: [name for name in names[-20:] if retained(broker.port, f"{PODS}/{name}")], [], timeout=30
    )
    assert second.stats.feed_messages == len(names) - live
    requests = re.findall(r"Received SUBSCRIBE .*\n((?:\d+: \t.*\n)+)", broker.process.log)
    assert 1 < max(request.count("\n") for request in requests) <= 8
