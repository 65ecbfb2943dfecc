"""A stored value is a CRC-32 and then msgpack, because SQLite does not notice a flipped bit inside a value."""

import zlib

import msgpack

from podcourier.edge.state.errors import StateDamaged
from podcourier_schemas.kubernetes import Json

CHECKSUM_BYTES = 4


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(CHECKSUM_BYTES)


def encode_value(fields: Json) -> bytes:
    body: bytes = msgpack.packb(fields)
    return _checksum(body) + body


def checked_value(stored: object) -> bytes:
    """Return it as it is, or raise StateDamaged."""
    if isinstance(stored, bytes):
        checksum, body = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if body and checksum == _checksum(body):
            return stored
    raise StateDamaged("a stored value fails its checksum")


def decode_value(stored: object) -> Json:
    fields: Json = msgpack.unpackb(checked_value(stored)[CHECKSUM_BYTES:])
    return fields
