"""The three encodings. A payload's first byte tells which one it is."""

import codecs
import json
import zlib
from collections.abc import Iterable, Mapping, Sized
from importlib.resources import files
from typing import Any, Literal, TypeVar

import msgpack
import orjson
from pydantic import BaseModel

from podcourier_schemas.by_pod import BadGrouping, ungrouped
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import MIB, REPORT_UNPACKED_BYTES, REPORT_VALUES, REPORT_WIRE_BYTES

Encoding = Literal["packed", "msgpack", "json"]
_Container = TypeVar("_Container", bound=Sized)

# A released dictionary is never changed or dropped. A new one goes last, and is used for writing.
_DICTIONARIES = [files(__package__).joinpath("dictionaries", name).read_bytes() for name in ("v1.bin",)]
_DICTIONARY_BY_ID = {zlib.adler32(dictionary).to_bytes(4): dictionary for dictionary in _DICTIONARIES}
_HAS_DICTIONARY = 0x20
_MSGPACK_MAPS = frozenset((*range(0x80, 0x90), 0xDE, 0xDF))
_JSON_STARTS = frozenset(b"{ \t\r\n\xef\xff\xfe")


class DecodeError(ValueError):
    """The payload is not a message, or exceeds a limit. The text says which."""


def encode(message: Mapping[str, Any] | BaseModel, encoding: Encoding = "packed") -> bytes:
    if isinstance(message, BaseModel):
        message = message.model_dump(exclude_unset=True, warnings=False)
    if encoding == "json":
        return orjson.dumps(message)
    if encoding not in ("msgpack", "packed"):
        raise ValueError(f"{encoding!r} is not an encoding. Use packed, msgpack or json.")
    body: bytes = msgpack.packb(message)
    return body if encoding == "msgpack" else deflate([body])


def deflate(pieces: Iterable[bytes]) -> bytes:
    """The packed message, from the pieces of its msgpack."""
    compressor = zlib.compressobj(zdict=_DICTIONARIES[-1])
    return b"".join(map(compressor.compress, pieces)) + compressor.flush()


def encoding_of(payload: bytes) -> Encoding:
    if not payload:
        raise DecodeError("the message is empty")
    first = payload[0]
    if first in _MSGPACK_MAPS:
        return "msgpack"
    if first in _JSON_STARTS:
        return "json"
    if first & 0x8F == 0x08:
        return "packed"
    raise DecodeError(f"the message starts with byte 0x{first:02x}: it is no JSON, msgpack or packed object")


def decode(payload: bytes) -> Json:
    """Read a report, an ack or a feed message, in any encoding, as a plain mapping with no `by_pod`."""
    return decode_sized(payload)[0]


def decode_sized(payload: bytes) -> tuple[Json, int]:
    """The message, and its size in bytes once unpacked."""
    if len(payload) > REPORT_WIRE_BYTES:
        raise DecodeError("the message is over the limit of 1 MiB on the wire")
    encoding = encoding_of(payload)
    body = _inflate(payload) if encoding == "packed" else payload
    message = _from_json(body) if encoding == "json" else _from_msgpack(body)
    if not isinstance(message, dict):
        raise DecodeError("the message is not an object")
    try:
        return message if message.get("by_pod") is None else ungrouped(message), len(body)
    except BadGrouping as error:
        raise DecodeError(f"the message's by_pod is not valid: {error}") from None


def _inflate(payload: bytes) -> bytes:
    dictionary: bytes | None = b""
    if len(payload) > 1 and payload[1] & _HAS_DICTIONARY:
        dictionary = _DICTIONARY_BY_ID.get(bytes(payload[2:6]))
    if dictionary is None:
        raise DecodeError(
            "the message is packed with an unknown dictionary: upgrade, or use --encoding msgpack"
        )
    inflate = zlib.decompressobj(zdict=dictionary)
    try:
        body = inflate.decompress(payload, REPORT_UNPACKED_BYTES + 1)
    except zlib.error as error:
        raise DecodeError(f"the packed message is damaged: {error}") from None
    if len(body) > REPORT_UNPACKED_BYTES:
        raise DecodeError(f"the message unpacks to more than the limit of {REPORT_UNPACKED_BYTES // MIB} MiB")
    if not inflate.eof or inflate.unused_data:
        raise DecodeError("the packed message is cut short, or has bytes after its end")
    return body


def _from_json(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        pass  # Fall back to the standard parser, for a BOM, UTF-16, invalid UTF-8 or lone surrogates.
    utf16 = body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return json.loads(body.decode("utf-16" if utf16 else "utf-8-sig", "replace"))
    except RecursionError:
        raise DecodeError("the message is nested too deep") from None
    except ValueError as error:
        raise DecodeError(f"the message is not valid JSON: {error}") from None


def _from_msgpack(body: bytes) -> Any:
    values = 0

    def count(container: _Container) -> _Container:
        nonlocal values
        values += len(container) + 1
        if values > REPORT_VALUES:
            raise DecodeError(f"the message holds more than the limit of {REPORT_VALUES} values")
        return container

    # One byte can become a 64-byte object, so a big body's values are counted while it is parsed.
    options: Json = {"object_hook": count, "list_hook": count} if len(body) > REPORT_WIRE_BYTES else {}
    options |= {"max_array_len": 2**16, "max_map_len": 2**16, "strict_map_key": False}
    try:
        try:
            return msgpack.unpackb(body, unicode_errors="surrogatepass", **options)
        except UnicodeDecodeError:
            values = 0
            return msgpack.unpackb(body, unicode_errors="replace", **options)
    except DecodeError:
        raise
    except msgpack.StackError:
        raise DecodeError("the message is nested too deep") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise DecodeError(f"the message is not valid msgpack: {error or 'unknown type byte'}") from None
