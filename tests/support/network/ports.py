"""Loopback ports for the servers that the tests start."""

import contextlib
import fcntl
import os
import secrets
import socket
import tempfile
from functools import cache
from pathlib import Path

# Below the ephemeral range of Linux and macOS, so that no outgoing connection takes a port while its server is down.
PORTS = range(10_000, 32_000)

_handed_out = set()


@cache
def _lock_file():
    """Byte N is locked by the test process that has port N, until that process ends."""
    return Path(tempfile.gettempdir(), f"podcourier-test-ports-{os.getuid()}").open("ab")


def reserve(port):
    """Whether the port was free and is now ours. No other test gets it, even while its server is down."""
    if port not in _handed_out:
        with socket.socket() as probe, contextlib.suppress(OSError):
            fcntl.lockf(_lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            _handed_out.add(port)
            return True
    return False


def free_port():
    while not reserve(port := secrets.choice(PORTS)):
        pass
    return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
