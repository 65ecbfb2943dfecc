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
    body = stored[CHECKSUM_BYTES:] if isinstance(stored, bytes) else b""
    intact = _checksum(body) + body
    if not body or stored != intact:
        raise StateDamaged("a stored value fails its checksum")
    return intact


def decode_value(stored: object) -> Json:
    fields: Json = msgpack.unpackb(checked_value(stored)[CHECKSUM_BYTES:])
    return fields
