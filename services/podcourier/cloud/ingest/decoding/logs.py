"""Validates one entry of a report's `logs`."""

from typing import Any, NamedTuple

from pydantic import ValidationError

from podcourier_schemas.crash_logs import as_lines, digest_of, last_lines, no_log
from podcourier_schemas.health.cause import one_line
from podcourier_schemas.limits import CHECK_OUTPUT_LENGTH
from podcourier_schemas.messages import ContainerLog, describe
from podcourier_schemas.records import BadRecord, clean_text

_NOTE_LENGTH = 300


class DecodedLog(NamedTuple):
    uid: str
    container: str
    run: str | None  # None for a health check's output.
    text: str | None = None
    digest: str | None = None
    note: str | None = None


def decode_log(raw: Any) -> DecodedLog:
    """Raise BadRecord with the cause. A text over the limits is cut, and not refused."""
    if isinstance(raw, dict):
        raw = {key: clean_text(value) if isinstance(value, str) else value for key, value in raw.items()}
    try:
        log = ContainerLog.model_validate(raw)
    except ValidationError as error:
        raise BadRecord(describe(error)) from None
    names = log.UID, log.Container, log.Run
    if log.Run is None:
        return DecodedLog(*names, one_line(log.Text or "", CHECK_OUTPUT_LENGTH))
    if log.Text and (text := last_lines(log.Text)).strip():
        return DecodedLog(*names, as_lines(text), digest_of(log.Text))
    if log.Repeats:
        return DecodedLog(*names, digest=log.Repeats)
    return DecodedLog(*names, note=no_log(one_line(log.Missing or "it printed nothing", _NOTE_LENGTH)))
