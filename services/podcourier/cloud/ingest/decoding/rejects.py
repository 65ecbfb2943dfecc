"""What `rejects` says of a message or a record that cannot be stored."""

import traceback
from typing import Any, NamedTuple

import orjson

from podcourier.cloud.store.errors import StoreError
from podcourier.text.terminal import printable
from podcourier_schemas.limits import NAME_LENGTH
from podcourier_schemas.records import clean_text

_EXCERPT_LENGTH = 300


class Reject(NamedTuple):
    reason: str
    excerpt: str
    uid: str | None = None


def reject(reason: str, value: Any) -> Reject:
    uid = None
    if isinstance(value, bytes):
        excerpt = value[:_EXCERPT_LENGTH].decode(errors="backslashreplace")
    else:
        if isinstance(value, dict) and isinstance(value.get("UID"), str):
            uid = clean_text(value["UID"][: NAME_LENGTH + 1])
        try:
            excerpt = orjson.dumps(value, default=repr)[:_EXCERPT_LENGTH].decode(errors="replace")
        except TypeError:
            excerpt = f"UID {uid}"
    return Reject(printable(reason)[:_EXCERPT_LENGTH], printable(excerpt)[:_EXCERPT_LENGTH], uid)


def reject_for_error(error: Exception) -> Reject:
    if isinstance(error, StoreError):
        cure = "check its encoding, and any constraint or trigger that was added to the tables"
        return reject(f"the database refused this node's data ({error.cause[:160]}): {cure}", b"")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} in {frame.name}, line {frame.lineno}"
    return reject(f"this report meets a bug in podcourier ({cause}): please report it", b"")
