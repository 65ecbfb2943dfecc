import socket

import pytest

from podcourier.errors import PodcourierError
from podcourier.link.broker import Broker
from podcourier.link.embedded import HOST, embedded_broker
from podcourier.link.sync_client import connect_sync
from tests.support.network.ports import free_port


def test_a_port_in_use_is_named_with_the_cure():
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        expected = f"{HOST}:{port}: Address already in use. If a broker runs there"
        with pytest.raises(PodcourierError, match=expected), embedded_broker(port):
            pass


def test_a_client_that_connects_while_another_subscribes_is_served():
    broker = Broker.parse(f"mqtt://{HOST}:{(port := free_port())}")
    topics = [f"kept/{number}" for number in range(200)]  # amqtt goes through them for each new client.
    with embedded_broker(port), connect_sync(broker, "first", lambda _: None) as first:
        for topic in topics:
            first.publish(topic, b"1", retain=True)
        first.subscribe(topics)
        with connect_sync(broker, "second", lambda _: None) as second:
            assert first.subscribe(["new"])
            assert second.subscribe(["new"])
