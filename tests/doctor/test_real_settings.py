"""`doctor` tries what the edge or the cloud would really do, and on the side that it runs at."""

import json
import socket

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.support.network.subscriber import stop_client
from tests.support.samples.files import save
from tests.support.samples.sites import pod
from tests.support.servers import Mosquitto

LIMITS = "allow_anonymous true\nmax_keepalive 100\nmax_packet_size 20000\nretain_available false"


@pytest.fixture
def doctor(run_with):
    def findings(*flags, **settings):
        done = run_with("doctor", *flags, "-o", "json", **settings)
        return {each["check"]: f"{each['verdict']}: {each['detail']}" for each in json.loads(done.out)}

    return findings


@pytest.fixture
def site_flags(tmp_path):
    return ["--source", save(tmp_path / "pods.json", [pod("web")]), "--state-dir", tmp_path / "state"]


def test_a_brokers_limits_on_keep_alive_size_and_retaining_are_found(
    doctor, tmp_path, db, site_flags, start, cleanup
):
    broker = Mosquitto(tmp_path, LIMITS)
    cleanup.callback(broker.kill)
    start("cloud", "--broker", broker.url, "--db", db, "--no-feed").wait_for_log("listening")
    site = ["--broker", broker.url, "--node", "shop-1", *site_flags]

    login = doctor(*site, env={"PODCOURIER_HEARTBEAT": "10m"})["login"]
    assert login.startswith("failed") and "shorter --heartbeat" in login
    too_large = doctor(*site)["round trip"]
    assert too_large.startswith("warning") and "--max-report" in too_large
    assert doctor(*site, "--max-report", "19KB")["round trip"].startswith("ok")

    cloud = ["--broker", broker.url, "--db", db]
    assert "--no-feed" in doctor(*cloud)["feed"]
    assert "feed" not in doctor(*cloud, "--no-feed")


def test_a_late_answer_to_one_probe_passes_no_later_check(doctor, tmp_path, db, site_flags, start, cleanup):
    broker = Mosquitto(tmp_path, LIMITS)
    cleanup.callback(broker.kill)
    start("cloud", "--broker", broker.url, "--db", db, "--no-feed").wait_for_log("listening")
    # This client repeats each ack that it receives, its own too, so every ack keeps arriving.
    repeater = Client(CallbackAPIVersion.VERSION2)
    repeater.on_message = lambda client, _, ack: ack.payload and client.publish(ack.topic, ack.payload)
    repeater.connect("127.0.0.1", broker.port)
    repeater.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    repeater.subscribe("podcourier/v1/down/+")
    repeater.loop_start()
    cleanup.callback(stop_client, repeater)

    assert "--max-report" in doctor("--broker", broker.url, "--node", "shop-1", *site_flags)["round trip"]
    assert "--no-feed" in doctor("--broker", broker.url, "--db", db)["feed"]


def test_a_site_with_the_clouds_variables_is_checked_as_a_site_and_the_reverse(
    doctor, fleet, db, site_flags, start
):
    cloud, site = fleet.start().run_settings("cloud"), fleet.run_settings("shop-1")
    start("cloud", "--db", db, **cloud).wait_for_log("listening")
    site["env"]["PODCOURIER_DB"] = db
    found = doctor(*site_flags, **site)
    assert "database" not in found and found["acl"].startswith("ok")
    found = doctor(*site_flags, "--db", db, **site)
    assert found["database"].startswith("ok") and found["acl"].startswith("ok")

    cloud["env"] |= {"PODCOURIER_NODE": "shop-1", "PODCOURIER_DB": db}
    found = doctor(**cloud)
    assert "source" not in found and found["database"].startswith("ok")
