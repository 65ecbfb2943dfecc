"""Whatever the broker holds, the feed brings it to equal the store."""

import re

import pytest

from podcourier.cloud.feed import audit
from podcourier.link.topics import Topics
from tests.cloud.forward.records import with_status
from tests.support.network.relay import Relay
from tests.support.network.subscriber import ROOT, Subscriber, fed_pods, retained
from tests.support.programs import wait_for_value, wait_until
from tests.support.samples.sites import FakeSite, assess, record, removal
from tests.support.servers import Mosquitto

pytestmark = pytest.mark.slow
PODS = f"{ROOT}/pods/shop-1/default"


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


def test_feeds_of_one_store_under_two_prefixes_have_different_client_ids(site, mosquitto, lead):
    """As for a copy of the store. With one id, the broker would disconnect each in turn."""
    site.report(record("till"))
    for prefix in ("live", "copy"):
        lead(mosquitto, topics=Topics(prefix))
        wait_until(lambda prefix=prefix: retained(mosquitto.port, f"{prefix}/v1/nodes/+"))
    assert len(set(re.findall("podcourier-feed-[0-9a-f]+", mosquitto.process.log))) == 2


@pytest.mark.parametrize(
    ("topics", "pauses"),
    [(4, [10, 20, 30, 30]), (400, [10, 20, 40, 80]), (100_000, [2000, 3600, 3600, 3600])],
)
def test_a_larger_feed_is_audited_less_often(topics, pauses):
    schedule = audit.Audit(0)
    for pause in pauses:
        schedule.begin_round([], topics, 0)
        assert schedule.due_at == pause


def test_what_others_wrote_or_emptied_is_repaired_and_nothing_else_is_published(
    site, sqlite_database, mosquitto, lead, monkeypatch
):
    monkeypatch.setattr(audit, "_FIRST_PAUSE_S", 0.5)
    site.report(*map(record, ("till", "scale", "door")))
    assess(sqlite_database)
    leader = lead(mosquitto)
    wait_for_value(lambda: len(retained(mosquitto.port, f"{ROOT}/#")), 7)
    right = retained(mosquitto.port, f"{ROOT}/#")
    wrong = {
        f"{PODS}/till": record("till", restarts=9),
        f"{PODS}/scale": b"",
        f"{PODS}/removed": record("removed"),
        f"{ROOT}/nodes/shop-1": {"state": "offline"},
        f"{ROOT}/workloads/shop-1/default/door": {"health": "down"},
        f"{ROOT}/workloads/forgotten/default/till": {"health": "up"},
    }
    with Subscriber(mosquitto.port) as other:
        for topic, payload in wrong.items():
            other.publish(topic, payload, retain=True)
        other.catch_up()
    wait_for_value(lambda: retained(mosquitto.port, f"{ROOT}/#"), right)
    assert leader.stats.feed_messages == len(right) + len(wrong)


@pytest.mark.parametrize("live", [0, 150], ids=["behind leftovers", "behind live pods"])
def test_removed_pods_that_the_broker_dropped_from_a_read_back_are_emptied(
    site, lead, tmp_path, cleanup, live
):
    broker = Mosquitto(tmp_path, "allow_anonymous true\nmax_queued_messages 10\nlog_type debug")
    cleanup.callback(broker.kill)
    names = [f"pod-{n}" for n in range(160)]
    for name in names:
        site.report(with_status(record(name), message="x" * 55_000))
    first = lead(broker)
    wait_until(lambda: retained(broker.port, f"{ROOT}/nodes/+"))
    first.close()

    site.report(*map(removal, names[live:]))
    second = lead(broker)
    wait_for_value(lambda: second.stats.feed_messages, len(names) - live)
    wait_for_value(lambda: retained(broker.port, f"{PODS}/{names[-1]}"), {})
    requests = re.findall(r"Received SUBSCRIBE .*\n((?:\d+: \t.*\n)+)", broker.process.log)
    assert 1 < max(request.count("\n") for request in requests) <= 8


def test_a_pod_that_is_too_large_for_the_broker_is_shortened_and_holds_up_no_other(
    site, lead, tmp_path, cleanup, caplog
):
    broker = Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 4000")
    cleanup.callback(broker.kill)
    sizes = {"a": 9000, "b": 5000, "c": 2000, "d": 1}
    site.report(*(with_status(record(name), message="x" * size) for name, size in sizes.items()))
    lead(broker)
    wait_until(lambda: retained(broker.port, f"{ROOT}/nodes/+"))
    fed = {pod["Name"]: pod for pod in retained(broker.port, f"{PODS}/+").values()}
    assert [len(fed[name]["Status"].get("message", "")) for name in sizes] == [0, 0, 2000, 1]
    assert (fed["a"]["Status"], fed["a"]["health"]) == ({"phase": "Running"}, "up")
    assert "Raise the broker's limit" in caplog.text
