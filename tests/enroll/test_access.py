"""Who can do what on a real Mosquitto that runs from the files of `enroll`, seen through its own clients."""

import shutil
import signal
from datetime import UTC, datetime

import pytest

from podcourier.enroll.fleet import revoke
from tests.enroll.fleets import DEBIAN_MOSQUITTO
from tests.support.network.subscriber import ROOT
from tests.support.programs import Process, find_program, wait_until

TOPICS = [
    *(f"{ROOT}/{kind}/{site}" for kind in ("up", "down", "nodes") for site in ("shop-1", "shop-2")),
    *(f"{ROOT}/pods/shop-1/default/web", f"{ROOT}/up/podcourier:feed"),
    *(f"{ROOT}/workloads/shop-1/default/web", f"{ROOT}/incidents/1"),
]
FEED = {topic for topic in TOPICS if topic.split("/")[2] in ("pods", "nodes", "workloads", "incidents")}


@pytest.fixture(params=["newest", "debian"])
def fleet(fleet, request):
    return fleet.start("mosquitto" if request.param == "newest" else DEBIAN_MOSQUITTO)


@pytest.fixture
def listen(fleet, tmp_path):
    started = []

    def subscribe(holder, *filters):
        topics = [flag for each in filters for flag in ("-t", each)]
        command = fleet.client("mosquitto_sub", holder, "-d", "-F", "got %t %p", *topics)
        started.append(
            Process([find_program("stdbuf"), "-oL", *command], tmp_path / f"sub-{len(started)}.log")
        )
        started[-1].wait_for_log("SUBACK")
        return started[-1]

    yield subscribe
    for process in started:
        process.kill()


def received(fleet, listener, last_topic):
    """The topics received, by sender. It waits for a final marker message, so none is still in flight."""
    assert fleet.publish("cloud", last_topic, message="end")
    listener.wait_for_log(f"got {last_topic} end")
    senders = {}
    for _, topic, sender in (line.split() for line in listener.log.splitlines() if line.startswith("got ")):
        senders.setdefault(sender, set()).add(topic)
    del senders["end"]
    return senders


def test_a_site_writes_only_its_own_reports_and_a_feed_reader_nothing(fleet, listen):
    cloud = listen("cloud", "#")
    for holder in ("shop-1", "feed", "cloud"):
        for topic in TOPICS:
            assert fleet.publish(holder, topic)
    assert received(fleet, cloud, TOPICS[0]) == {"shop-1": {f"{ROOT}/up/shop-1"}, "cloud": set(TOPICS)}


def test_a_site_reads_only_its_own_acks_and_a_feed_reader_only_the_feed(fleet, listen):
    for topic in FEED:
        assert fleet.publish("cloud", topic, "--retain")
    site = listen("shop-1", "#", "$SYS/#", f"$share/g/{ROOT}/up/+", *TOPICS)
    reader = listen("feed", "#")
    for topic in TOPICS:
        assert fleet.publish("cloud", topic)
    assert received(fleet, site, f"{ROOT}/down/shop-1") == {"cloud": {f"{ROOT}/down/shop-1"}}
    assert received(fleet, reader, f"{ROOT}/nodes/shop-1") == {"cloud": FEED}


def test_a_site_gains_nothing_by_its_name_or_by_claiming_a_user_name(fleet, listen):
    fleet.enroll("podcourier-cloud")
    cloud = listen("cloud", f"$share/g/{ROOT}/up/+")
    for holder, claim in [("podcourier-cloud", "podcourier:cloud"), ("shop-2", "shop-1"), ("shop-1", "x")]:
        fleet.publish(holder, f"{ROOT}/up/shop-1", "-u", claim)
    assert received(fleet, cloud, f"{ROOT}/up/shop-2") == {"shop-1": {f"{ROOT}/up/shop-1"}}


def test_no_certificate_and_the_brokers_own_are_refused(fleet):
    assert fleet.publish("shop-1", TOPICS[0])
    assert not fleet.publish(None, TOPICS[0])
    assert not fleet.publish("broker", TOPICS[0])


def test_a_forgotten_site_is_silenced_by_a_reload_and_stays_out(fleet, listen):
    shutil.copytree(fleet.folder("shop-1"), fleet.folder("first-copy"))
    fleet.enroll("shop-1", renew=True)
    shutil.copytree(fleet.folder("shop-1"), fleet.folder("second-copy"))
    connected = listen("first-copy", f"{ROOT}/down/shop-1")

    assert revoke(fleet.out, "shop-1", datetime.now(UTC)) == 2
    assert fleet.publish("cloud", f"{ROOT}/down/shop-1", message="before")
    connected.wait_for_log("before")
    fleet.process.send_signal(signal.SIGHUP)
    wait_until(lambda: not fleet.publish("first-copy", TOPICS[0]))
    assert not fleet.publish("second-copy", TOPICS[0])
    assert fleet.publish("cloud", f"{ROOT}/down/shop-1", message="denied")

    fleet.enroll("shop-1")
    fleet.process.send_signal(signal.SIGHUP)
    wait_until(lambda: fleet.process.log.count("Reloading config") == 2)
    assert fleet.publish("shop-1", TOPICS[0]) and not fleet.publish("first-copy", TOPICS[0])
    # Only a restart ends an open connection, which is why install.sh restarts.
    assert received(fleet, connected, f"{ROOT}/down/shop-1") == {"before": {f"{ROOT}/down/shop-1"}}

    fleet.stop()
    fleet.start()
    assert fleet.publish("shop-2", TOPICS[1]) and not fleet.publish("second-copy", TOPICS[0])


def test_a_report_at_the_limit_fits_and_a_larger_one_does_not(fleet, tmp_path):
    for size, fits in [(1024 * 1024, True), (1024 * 1024 + 8192, False)]:
        (tmp_path / "payload").write_bytes(b"x" * size)
        assert fleet.publish("shop-1", TOPICS[0], message=tmp_path / "payload") == fits
