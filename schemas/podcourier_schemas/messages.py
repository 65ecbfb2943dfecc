"""The messages. Field names are the wire's keys, and unknown keys are ignored."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError, model_validator

from podcourier_schemas import limits
from podcourier_schemas.kubernetes import PodStatus, TrimmedPod
from podcourier_schemas.names import NAME_PATTERN, NAME_RULE
from podcourier_schemas.times import LAST_MILLISECOND

DEFAULT_NAMESPACE = "default"

_MaybeName = Annotated[str, Field(max_length=limits.NAME_LENGTH, pattern=NAME_PATTERN)]
_Name = Annotated[_MaybeName, Field(min_length=1)]
_Count = Annotated[int, Field(ge=0, le=2**62)]
_Text = Annotated[str, Field(max_length=limits.NAME_LENGTH, pattern=r"^[^\x00]*$")]
_IN_THE_CALENDAR = Field(ge=-(10**13), le=LAST_MILLISECOND)
_Milliseconds = Annotated[int, _IN_THE_CALENDAR] | Annotated[float, _IN_THE_CALENDAR]


class _Message(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True, use_attribute_docstrings=True)


class PodStatusRequest(_Message):
    """A record: one pod's status, whole in itself."""

    model_config = ConfigDict(
        json_schema_extra={
            "anyOf": [
                {"required": ["Status"], "properties": {"Status": {"type": "object"}}},
                {"required": ["Removed"], "properties": {"Removed": {"const": True}}},
            ]
        }
    )

    UID: _Name
    Name: _Name
    Status: PodStatus | None = None
    """A Kubernetes PodStatus. Required unless the pod is Removed."""
    Namespace: _MaybeName | None = DEFAULT_NAMESPACE
    At: _Milliseconds | None = None
    """When the edge saw it, in Unix milliseconds."""
    Pod: TrimmedPod | None = None
    Removed: bool | None = False
    Restated: bool | None = False
    """Only a repeat: it adds history only if it differs from the pod's last row there."""
    Past: bool | None = False
    """A later change outdates it: it goes to history alone."""

    @model_validator(mode="after")
    def _has_status(self) -> Self:
        if self.Status is None and not self.Removed:
            raise ValueError("Status is required unless Removed is true")
        return self


class NodeInfo(_Message):
    """What an edge says of itself. Each one replaces the one before."""

    version: _Text | None = None
    addresses: Annotated[list[_Text], Field(max_length=32)] | None = None
    heartbeat: Annotated[float, Field(gt=0, le=limits.LONGEST_HEARTBEAT_S)] | None = None
    """Seconds between heartbeats; 30 if absent."""
    clock: _Milliseconds | None = None
    """The edge's time, in Unix milliseconds."""
    backlog: _Count | None = None
    """Records that still wait behind this report."""
    dropped: _Count | None = None
    """Changes that this edge has given up so far."""
    source_error: str | None = None
    daily: bool | None = None
    """This stream is the daily restatement, so history has no gap before it."""


# Records are checked one at a time, so that a bad one does not take its report with it.
_Records = Annotated[list[SkipValidation[PodStatusRequest]], Field(max_length=limits.REPORT_RECORDS)]


class Report(_Message):
    """A piece of an edge's log."""

    stream: Annotated[_Text, Field(min_length=1)]
    after: _Count
    """The number before the first of `records`."""
    records: _Records | None = None
    latest: _Records | None = None
    """The newest record of pods in the backlog. They take no number."""
    conn: _Text | _Count | None = None
    n: _Count | None = None
    replaces: str | None = None
    live: bool | None = False
    """This report reaches the log's end, and every source has been read whole."""
    node: NodeInfo | None = None
    bye: bool | None = False
    probe: bool | None = False
    """Only asks for the position, and changes nothing."""


class Ack(_Message):
    """The cloud's position for a node, sent after the commit."""

    stream: str | None = None
    seq: _Count
    conn: str | int | None = None
    n: _Count | None = None
    error: str | None = None
    features: list[str] | None = None
    """What this cloud understands beyond wire v1. It is in the ack of a report that has `node`."""


def describe(error: ValidationError) -> str:
    """The first fault, on one short line."""
    fault: Any = error.errors(include_url=False, include_input=False, include_context=False)[0]
    where = ".".join(str(step)[:60] for step in fault["loc"])
    is_name = fault["type"].startswith("string_") and where in ("UID", "Name", "Namespace")
    what = f"must be text of {NAME_RULE}" if is_name else fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "string_pattern_mismatch" and not is_name:
        what = "holds a character that is not allowed"
    return f"{where}: {what}" if where else what
