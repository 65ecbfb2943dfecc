"""Connecting over a slow link, to a broker that is full, and within what managed brokers allow."""

import asyncio
import gc
import math
import resource
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import paho.mqtt.client
import pytest

from podcourier.link import async_client, sync_client, transport
from podcourier.link.async_client import connect_async
from podcourier.link.broker import Broker
from podcourier.link.credentials import tls_context
from podcourier.link.failures import LinkDown
from podcourier.link.sync_client import connect_sync
from tests.link.test_failures import failure
from tests.support.network.relay import Relay
from tests.support.programs import wait_until
from tests.support.servers import Mosquitto

CANCEL_WHILE_CONNECTING = """
import asyncio, gc, sys, threading
from pathlib import Path
from podcourier.link.async_client import connect_async
from podcourier.link.broker import Broker
from podcourier.tasks import first_to_finish

async def connect():
    files = dict(zip(("ca_file", "cert_file", "key_file"), map(Path, sys.argv[2:])))
    async with connect_async(Broker.parse(sys.argv[1], **files), "test"):
        pass

asyncio.run(first_to_finish(connect(), asyncio.sleep(0.2)))
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join()
gc.collect()
"""


class LateRelay(Relay):
    """Takes each connection at once, and carries nothing for its first seconds."""

    def __init__(self, target_port, delay):
        self._delay = delay
        super().__init__(target_port)
        self.url = self.url.replace("mqtt", "mqtts")

    def _relay(self, near):
        time.sleep(self._delay)
        super()._relay(near)


def test_a_handshake_may_outlast_five_seconds_and_the_keepalive(fleet, cleanup):
    slow_relay = cleanup.enter_context(LateRelay(fleet.start().port, 5.5))

    async def as_edge():
        async with connect_async(fleet.broker("shop-1", slow_relay.url), "edge", keepalive=2):
            pass

    def as_cloud():
        with connect_sync(fleet.broker("cloud", slow_relay.url), "cloud", print):
            pass

    with ThreadPoolExecutor() as threads:
        cloud = threads.submit(as_cloud)
        asyncio.run(as_edge())
        cloud.result()
    fleet.process.wait_for_log("u'shop-1'")


def test_an_attempt_that_is_cancelled_prints_nothing(fleet, cleanup):
    slow_relay = cleanup.enter_context(LateRelay(fleet.start().port, 0.6))
    command = [sys.executable, "-c", CANCEL_WHILE_CONNECTING, slow_relay.url, fleet.ca]
    command += [fleet.certificate("shop-1"), fleet.key("shop-1")]
    assert subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stderr == ""


def test_a_loss_that_nobody_waits_for_logs_nothing(mosquitto, caplog):
    async def outlive_the_broker():
        async with connect_async(Broker.parse(mosquitto.url), "test") as client:
            mosquitto.kill()
            await asyncio.wait([client._disconnected])

    gc.collect()  # What earlier tests left behind may log an error too.
    caplog.clear()
    asyncio.run(outlive_the_broker())
    gc.collect()
    assert caplog.text == ""


@pytest.mark.parametrize("limit", ["open files", "max_connections"])
def test_a_broker_that_is_full_is_not_blamed_on_tls(limit, fleet, cleanup, monkeypatch):
    monkeypatch.setattr(transport, "_SHORTEST_WAIT_FOR_CLOSE_S", 60)  # A busy broker closes late.
    if limit == "max_connections":
        fleet.configure("\ncafile", "\nmax_connections 16\ncafile")
    fleet.start()
    if limit == "open files":
        resource.prlimit(fleet.process.pid, resource.RLIMIT_NOFILE, (16, 16))
    for _ in range(20):
        cleanup.enter_context(socket.create_connection(("127.0.0.1", fleet.port)))

    text = failure(fleet.broker("shop-1"), 3)
    assert "out of open files or at its limit of connections" in text and "TLS" not in text
    with pytest.raises(LinkDown) as raised, connect_sync(fleet.broker("cloud"), "cloud", print):
        pass
    assert str(raised.value) == text


def test_a_long_heartbeat_keeps_within_azures_keepalive(tmp_path, cleanup, start):
    broker = Mosquitto(tmp_path)
    cleanup.callback(broker.kill)
    (tmp_path / "pods.json").write_text("[]")
    site = ["--node", "shop-1", "--source", tmp_path / "pods.json", "--state-dir", tmp_path / "state"]
    start("edge", *site, "--broker", broker.url, "--heartbeat", "1d")
    wait_until(lambda: "podcourier-edge" in broker.process.log)
    assert "k1160" in broker.process.log


def test_only_a_link_that_gets_no_answers_is_pinged(tmp_path, cleanup, monkeypatch):
    broker = Mosquitto(tmp_path, "allow_anonymous true\nlog_type all")
    cleanup.callback(broker.kill)
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(paho.mqtt.client, "time_func", clock.monotonic)
    monkeypatch.setattr(async_client, "time", clock)

    async def pings_in_two_minutes(topic):
        async with connect_async(Broker.parse(broker.url), topic, keepalive=100, session="1") as client:
            await client.subscribe("answered")
            for _ in range(4):
                clock.now += 30
                client._client.loop_misc()
                await client.publish(topic, b"heartbeat")
                if topic == "answered":
                    await anext(client.messages)
        broker.process.wait_for_log(f"Received DISCONNECT from podcourier-{topic}-1")
        return broker.process.log.count(f"Received PINGREQ from podcourier-{topic}-1")

    assert [asyncio.run(pings_in_two_minutes(topic)) for topic in ("answered", "unanswered")] == [0, 1]


def test_a_request_has_at_most_eight_filters_as_aws_requires(tmp_path, cleanup, monkeypatch):
    monkeypatch.setattr(sync_client, "_RESEND_BARRIER_S", math.inf)  # A barrier is an UNSUBSCRIBE too.
    broker = Mosquitto(tmp_path, "allow_anonymous true\nlog_type all")
    cleanup.callback(broker.kill)
    topics, received = [f"topic/{number}" for number in range(20)], set()
    with connect_sync(Broker.parse(broker.url), "test", lambda each: received.add(each.topic)) as client:
        assert client.subscribe(topics)
        for topic in topics:
            client.publish(topic, b"x")
        client.wait_for(client.unsubscribe(topics))
    assert received == set(topics)
    assert [broker.process.log.count(f"Received {kind} ") for kind in ("SUBSCRIBE", "UNSUBSCRIBE")] == [3, 3]


def test_a_ca_is_checked_alike_on_every_python(fleet, monkeypatch):
    def as_in_python_3_13(create=ssl.create_default_context, **settings):
        context = create(**settings)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    flags = tls_context(fleet.ca, None, None).verify_flags
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    assert tls_context(fleet.ca, None, None).verify_flags == flags
    assert ssl.VERIFY_X509_STRICT not in flags
