"""Takes published messages out of the broker's byte stream before paho sees them.

paho reads and parses a message more slowly than a broker can send one. A flood from one site would
then queue in the broker, ahead of every other site's messages.
"""

from collections.abc import Callable
from contextlib import suppress

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTErrorCode

from podcourier_schemas.limits import KIB, REPORT_WIRE_BYTES

OnPublish = Callable[[bytes, bytes, bool], None]  # The topic, the payload, and whether it was retained.

_PUBLISH_AT_QOS_0, _TYPE_AND_QOS, _RETAIN = 0x30, 0xF6, 0x01
_KEPT_BYTES = REPORT_WIRE_BYTES + 65 * KIB  # The longest topic, and enough payload to be refused as too long.
_READ_BYTES = 256 * KIB
_READS_AT_ONCE = 200  # With TLS, each read returns only what the broker wrote at once: often one message.


class Splitter:
    """Follows MQTT 3.1.1's framing. No I/O."""

    def __init__(self, on_publish: OnPublish) -> None:
        self._on_publish = on_publish
        self._partial = b""  # The start of a packet whose end has not arrived.
        self._to_skip = 0  # The rest of a message that was cut at _KEPT_BYTES.

    def feed(self, chunk: bytes) -> bytes:
        """Pass each complete message at QoS 0 to `on_publish`, and return the other complete packets."""
        data, others = self._partial + chunk, b""
        start, size = self._to_skip, len(data)
        while start + 1 < size:
            first, length, body = data[start], data[start + 1], start + 2
            if length > 127:
                length, body = _long_length(data, start + 1)
            is_message = first & _TYPE_AND_QOS == _PUBLISH_AT_QOS_0
            end = body + (_KEPT_BYTES if is_message and length > _KEPT_BYTES else length)
            if end > size:
                break
            if not is_message:
                others += data[start:end]
            elif length < 2:
                raise ConnectionError("the broker sent a message with no topic")
            else:
                payload = body + 2 + (data[body] << 8 | data[body + 1])
                self._on_publish(data[body + 2 : payload], data[payload:end], first & _RETAIN != 0)
            start = body + length
        self._partial, self._to_skip = data[start:], max(start - size, 0)
        return others


def _long_length(data: bytes, at: int) -> tuple[int, int]:
    """A packet's length and where its body starts, which is past `data` if the length is incomplete."""
    length = 0
    for position, digit in enumerate(data[at : at + 4]):
        length |= (digit & 127) << 7 * position
        if digit < 128:
            return length, at + position + 1
    if at + 4 <= len(data):
        raise ConnectionError("the broker sent something that is not MQTT")
    return length, len(data) + 1


class SplittingClient(Client):
    """A paho client that reads through `splitter`, if it has one. paho still handles TLS and WebSockets."""

    splitter: Splitter | None = None
    _for_paho = b""

    def loop_read(self, max_packets: int = 1) -> MQTTErrorCode:
        code = super().loop_read(max_packets)
        while self._for_paho and code == MQTTErrorCode.MQTT_ERR_SUCCESS:  # Polling cannot see these.
            code = super().loop_read(max_packets)
        return code

    def _sock_recv(self, bufsize: int) -> bytes:
        if self.splitter is None:
            return super()._sock_recv(bufsize)
        if not self._for_paho:
            if not (chunk := self._read_available()):
                return b""
            self._for_paho = self.splitter.feed(chunk)
            if not self._for_paho:
                raise BlockingIOError
        taken, self._for_paho = self._for_paho[:bufsize], self._for_paho[bufsize:]
        return taken

    def _read_available(self) -> bytes:
        chunks = [super()._sock_recv(_READ_BYTES)]
        size = len(chunks[0])
        with suppress(OSError):  # Either nothing is left, or the next read fails too.
            while chunks[-1] and size < _READ_BYTES and len(chunks) < _READS_AT_ONCE:
                chunks.append(super()._sock_recv(_READ_BYTES))
                size += len(chunks[-1])
        return b"".join(chunks)
