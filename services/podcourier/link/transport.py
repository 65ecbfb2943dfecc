"""Opens what MQTT runs over: TCP or a proxy's tunnel, then TLS, then a WebSocket."""

import socket
import time
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client

from podcourier.link.broker import Broker

TCP_TIMEOUT_S = 10.0
_TUNNEL_TIMEOUT_S = 30.0
# The certificates of a TLS handshake are several kilobytes, which a slow link carries in tens of seconds.
HANDSHAKE_TIMEOUT_S = 60.0
_SHORTEST_WAIT_FOR_CLOSE_S = 0.3


def open_socket(broker: Broker, timeout: float | None = None) -> socket.socket:
    """A TCP connection to the broker, through its proxy if it has one."""
    if broker.proxy:
        return broker.proxy.open_tunnel(broker.host, broker.port, timeout or _TUNNEL_TIMEOUT_S)
    connection = socket.create_connection((broker.host, broker.port), timeout or TCP_TIMEOUT_S)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def open_transport(client: Client, broker: Broker) -> Any:
    """Do all the blocking work of connecting, and return the socket, which the client's `connect` then takes.

    paho starts its keep-alive timer before that work, and would give up on a handshake that outlasts it.
    It has no public way to be given a socket, so this replaces two of its private methods.
    """
    client.host, client.port, client.connect_timeout = broker.host, broker.port, HANDSHAKE_TIMEOUT_S
    client._create_socket_connection = lambda: open_socket(broker)  # type: ignore[method-assign]
    transport = client._create_socket()
    client._create_socket = lambda: transport  # type: ignore[method-assign]
    return transport


def closes_new_connections(broker: Broker) -> bool:
    """Whether the broker closes a connection on which nothing was sent, as it does when it is full."""
    started = time.monotonic()
    with suppress(OSError), open_socket(broker) as connection:
        connection.settimeout(max(_SHORTEST_WAIT_FOR_CLOSE_S, 3 * (time.monotonic() - started)))
        try:
            return not connection.recv(1)
        except ConnectionResetError:
            return True
    return False
