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


def decode_value(stored: object) -> Json:
    body = stored[CHECKSUM_BYTES:] if isinstance(stored, bytes) else b""
    if not body or stored != _checksum(body) + body:
        raise StateDamaged("a stored value fails its checksum")
    fields: Json = msgpack.unpackb(body)
    return fields
