"""A TCP relay on loopback that can cut, stall and slow a link, and counts what passes."""

import contextlib
import socket
import threading
import time

from tests.support.network.ports import free_port


class Relay:
    def __init__(self, target_port):
        self._target_port = target_port
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.bytes = {"up": 0, "down": 0}
        self.opened_at = []  # The monotonic time of each connection.
        self._discarded = set()
        self._bytes_per_second = None
        self._is_cut = False
        self._open = set()
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def connections(self):
        return len(self.opened_at)

    def cut(self):
        """Close every connection, and each new one at once."""
        self._is_cut = True
        for end in list(self._open):
            self._shut(end)

    def stall(self, *directions):
        """Discard what goes "up", "down" or by default both ways, and close nothing."""
        self._discarded = set(directions or ("up", "down"))

    def slow(self, bytes_per_second):
        self._bytes_per_second = bytes_per_second

    def restore(self):
        self._is_cut, self._discarded, self._bytes_per_second = False, set(), None

    def close(self):
        self.cut()
        self._shut(self._listener)
        self._listener.close()

    def _shut(self, end):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.opened_at.append(time.monotonic())
                threading.Thread(target=self._relay, args=[near], daemon=True).start()

    def _relay(self, near):
        with (
            contextlib.suppress(OSError),
            near,
            socket.create_connection(("127.0.0.1", self._target_port)) as far,
        ):
            self._open |= {near, far}
            if not self._is_cut:
                down = threading.Thread(target=self._carry, args=[far, near, "down"], daemon=True)
                down.start()
                self._carry(near, far, "up")
                down.join()
            self._open -= {near, far}

    def _carry(self, source, target, direction):
        is_dead = False  # TCP delivers nothing that comes after a hole.
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(4096 if self._bytes_per_second else 65536):
                is_dead |= direction in self._discarded
                if rate := self._bytes_per_second:
                    time.sleep(len(chunk) / rate)
                if not is_dead:
                    self.bytes[direction] += len(chunk)
                    target.sendall(chunk)
        if not (is_dead or direction in self._discarded):
            self._shut(target)
