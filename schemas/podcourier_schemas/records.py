"""Validates a record. The edge and the cloud apply the same rules."""

import gc
import re
from typing import Any

import orjson
from pydantic import ValidationError

from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import KIB, RECORD_BYTES, RECORD_DEPTH
from podcourier_schemas.messages import PodStatusRequest, describe

_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"the record is nested deeper than the limit of {RECORD_DEPTH}"


class BadRecord(ValueError):
    pass


class RecordTooLarge(BadRecord):
    pass


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates, which the databases refuse."""
    # A small packed report can hold millions of NULs, over which a pattern takes seconds.
    return _SURROGATE.sub("\ufffd", text.replace("\x00", "\ufffd"))


def _cleaned(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict | list) and depth > RECORD_DEPTH:
        raise BadRecord(_TOO_DEEP)
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise BadRecord("the record has a key that is not text")
        return {clean_text(key): _cleaned(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, depth + 1) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise BadRecord("the record has a number beyond 64 bits")
    if value is None or isinstance(value, int | float):
        return value
    raise BadRecord(f"the record holds a {type(value).__name__} value, which JSON cannot carry")


def _is_too_deep(record: Json) -> bool:
    level: list[Any] = [record]
    for _ in range(RECORD_DEPTH):
        # This lists what the dicts and lists hold, four times as fast as a loop does.
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(value, dict | list) for value in level)


def checked(record: Any) -> Json:
    """Return the record, with any unstorable text replaced, or raise BadRecord with the cause."""
    if not isinstance(record, dict):
        raise BadRecord("a record must be an object with UID, Name and Status")
    try:
        text = orjson.dumps(record, option=orjson.OPT_PASSTHROUGH_DATETIME)
        needs_cleaning = b"\\u0000" in text
    except TypeError:
        needs_cleaning = True
    if needs_cleaning:
        record = _cleaned(record, 1)
        text = orjson.dumps(record)
    if len(text) > RECORD_BYTES:
        raise RecordTooLarge(f"the record is {len(text)} bytes, over the limit of {RECORD_BYTES // KIB} KiB")
    if _is_too_deep(record):
        raise BadRecord(_TOO_DEEP)
    try:
        PodStatusRequest.model_validate(record, extra="ignore")  # Else it copies each unknown field.
    except ValidationError as error:
        raise BadRecord(describe(error)) from None
    accepted: Json = record
    return accepted
