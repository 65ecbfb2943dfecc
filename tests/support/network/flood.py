"""A noisy site. It writes MQTT packets to a loopback broker's socket itself, as no client library is fast enough."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from math import ceil

from podcourier_schemas import encode
from podcourier_schemas.limits import REPORT_RECORDS
from tests.support.network.subscriber import ROOT

_CONNECT = b"\x00\x04MQTT\x04\x02\x00\x00\x00\x00"  # Version 3.1.1, a clean session, no keep-alive and no id.
_WRITE_EVERY_S = 0.01


def packet(first_byte, body):
    length, header = len(body), bytearray([first_byte])
    while length > 127:
        length, digit = divmod(length, 128)
        header.append(digit | 128)
    return bytes(header) + bytes([length]) + body


def publish_packet(topic, payload, retain=False):
    return packet(0x30 | retain, len(topic.encode()).to_bytes(2) + topic.encode() + payload)


def largest_report(after=0):
    """As many records as a report may have, for 100 pods."""
    statuses = (
        {"containerStatuses": [{"name": "app", "restartCount": after + number}]}
        for number in range(REPORT_RECORDS)
    )
    records = [{"UID": f"u{n % 100}", "Name": "web", "Status": status} for n, status in enumerate(statuses)]
    return encode({"stream": "s", "after": after, "records": records})


@contextmanager
def flooding_at(per_second, port, node, payloads):
    """Send `payloads` over and over, with no regard for acks. Yields a list that holds the count sent so far."""
    over, sent = threading.Event(), [0]
    packets = cycle([publish_packet(f"{ROOT}/up/{node}", payload) for payload in payloads])

    def flood(connection):
        started = time.monotonic()
        with suppress(BrokenPipeError):
            while not over.wait(_WRITE_EVERY_S):
                due = min(ceil((time.monotonic() - started) * per_second) - sent[0], per_second)
                connection.sendall(b"".join(islice(packets, due)))
                sent[0] += due

    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(packet(0x10, _CONNECT))
        connection.recv(4)
        thread = threading.Thread(target=flood, args=[connection])
        thread.start()
        try:
            yield sent
        finally:
            over.set()
            connection.shutdown(socket.SHUT_RDWR)
            thread.join()
