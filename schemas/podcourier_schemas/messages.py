"""The messages. Field names are the wire's keys, and unknown keys are ignored."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError, model_validator

from podcourier_schemas import limits
from podcourier_schemas.kubernetes import PodStatus, TrimmedPod
from podcourier_schemas.names import NAME_PATTERN, NAME_RULE
from podcourier_schemas.times import LAST_MILLISECOND

DEFAULT_NAMESPACE = "default"
# What a stuck edge tells a 0.1.0 cloud. It is short, since the heartbeat must pass a size limit.
STUCK_SOURCE_ERROR = "stuck: changes do not arrive"
LOGS_FEATURE = "logs"
BY_POD_FEATURE = "by_pod"

_NameOrEmpty = Annotated[str, Field(max_length=limits.NAME_LENGTH, pattern=NAME_PATTERN)]
_Name = Annotated[_NameOrEmpty, Field(min_length=1)]
_Count = Annotated[int, Field(ge=0, le=2**62)]
_Text = Annotated[str, Field(max_length=limits.NAME_LENGTH, pattern=r"^[^\x00]*$")]
_DATE_RANGE = Field(ge=-(10**13), le=LAST_MILLISECOND)
_Milliseconds = Annotated[int, _DATE_RANGE] | Annotated[float, _DATE_RANGE]
_Uptime = Annotated[int, Field(ge=0, le=2**42)]
_BootAndUptime = Annotated[list[_Uptime], Field(min_length=2, max_length=2)]


class _Message(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True, use_attribute_docstrings=True)


class PodStatusRequest(_Message):
    """A record: one pod's complete status. It does not depend on earlier records."""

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
    Namespace: _NameOrEmpty | None = DEFAULT_NAMESPACE
    At: _Milliseconds | None = None
    """When the edge saw it, in Unix milliseconds."""
    Uptime: _BootAndUptime | None = None
    """When the edge saw it: the machine's boot, and the milliseconds since that boot."""
    Missed: bool | None = False
    """The edge was not watching when it happened."""
    Pod: TrimmedPod | None = None
    Removed: bool | None = False
    Restated: bool | None = False
    """A repeat, not a change. It is added to history only if it differs from the pod's last row there."""
    Past: bool | None = False
    """A later change supersedes it, so it is added to history and does not update the pod."""

    @model_validator(mode="after")
    def _has_status(self) -> Self:
        if self.Status is None and not self.Removed:
            raise ValueError("Status is required unless Removed is true")
        return self


class ContainerLog(_Message):
    """What a container printed: a crash's last lines, or with no `Run` the output of its failing health check."""

    UID: _Name
    Container: Annotated[_Text, Field(min_length=1)]
    Run: Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[^\x00]*$")] | None = None
    """Names the run that crashed, among those of its container."""
    Text: str | None = None
    Repeats: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")] | None = None
    """In place of a crash's `Text` that was sent before: the first 16 hex digits of its SHA-256."""
    Missing: str | None = None
    """In place of a crash's `Text`: why there is none."""


class Run(_Message):
    """One run of the agent. `start` and `end` are milliseconds since the machine booted."""

    boot: _Uptime
    """A number that differs for each boot of the machine."""
    start: _Uptime
    end: _Uptime | None = None
    """The last sign of life. The present run has none."""
    clock: Annotated[int, _DATE_RANGE] | None = None
    """When the machine booted, in Unix milliseconds by its own clock as that was at `end`."""
    ended: _Text | None = None
    """`stop` after a clean stop, and `suspend` if the machine was suspended."""
    first: bool | None = False
    """The edge's state knows of no earlier run."""


class NodeInfo(_Message):
    """An edge's information about itself. Each one replaces the one before."""

    version: _Text | None = None
    addresses: Annotated[list[_Text], Field(max_length=32)] | None = None
    heartbeat: Annotated[float, Field(gt=0, le=limits.LONGEST_HEARTBEAT_S)] | None = None
    """Seconds between heartbeats; 30 if absent."""
    clock: _Milliseconds | None = None
    """The edge's time, in Unix milliseconds."""
    backlog: _Count | None = None
    """Records left in the outbox after this report."""
    dropped: _Count | None = None
    """Changes that this edge has dropped so far."""
    source_error: str | None = None
    """Why its pods' statuses are not current. It is ignored if it only repeats `stuck` or `disk_error`."""
    stuck: _Count | None = None
    """Set while its heartbeats are answered and its records are lost: the bytes of the smallest lost report."""
    disk_error: str | None = None
    """Why it cannot write its state. It goes on delivering, from memory."""
    disk_used_pct: Annotated[int, Field(ge=0, le=100)] | None = None
    """How full the file system of its state folder is."""
    certificate_until: _Milliseconds | None = None
    """When its client certificate expires, in Unix milliseconds."""
    runs: Annotated[list[Run], Field(max_length=limits.REPORT_RUNS)] | None = None
    """The agent's runs since it last had nothing left to deliver. The present one is last."""
    daily: bool | None = None
    """This stream is the routine daily resend of every pod, so history has no gap before it."""


# Records are checked one at a time, so that a bad one does not get the whole report rejected.
_Records = Annotated[list[SkipValidation[PodStatusRequest]], Field(max_length=limits.REPORT_RECORDS)]
_Logs = Annotated[list[SkipValidation[ContainerLog]], Field(max_length=limits.REPORT_LOGS)]
_Indexes = Annotated[list[_Count], Field(max_length=limits.REPORT_RECORDS, fail_fast=True)]


class ByPod(_Message):
    """A report's `records`, `latest`, `live` and `node`, with each pod's records together."""

    pods: Annotated[
        list[list[SkipValidation[PodStatusRequest]]],
        Field(max_length=2 * limits.REPORT_RECORDS, fail_fast=True),
    ]
    """For each pod, its records in order, and then its record in `latest`."""
    records: _Indexes | None = None
    """For each record in order, the index of its pod in `pods`. It takes that pod's next record."""
    latest: _Indexes | None = None
    """The same, for the records that are then left."""
    live: bool | None = False
    node: SkipValidation[NodeInfo | None] = None


class Report(_Message):
    """A batch of consecutive records from an edge's outbox. With no records, it is a heartbeat."""

    stream: Annotated[_Text, Field(min_length=1)]
    after: _Count
    """The sequence number just before the first of `records`."""
    records: _Records | None = None
    latest: _Records | None = None
    """The newest record of each pod in the backlog, sent ahead. These have no sequence numbers."""
    logs: _Logs | None = None
    """For a cloud that has named the feature `logs`. These have no sequence numbers either."""
    by_pod: ByPod | None = None
    """For a cloud that has named the feature `by_pod`. `decode` replaces it with the keys that it holds."""
    conn: _Text | _Count | None = None
    n: _Count | None = None
    replaces: str | None = None
    live: bool | None = False
    """This report empties the outbox, and every source has been read in full."""
    node: NodeInfo | None = None
    uptime: _BootAndUptime | None = None
    """When the report was sent: the machine's boot, and the milliseconds since that boot."""
    bye: bool | None = False
    clean: bool | None = False
    """With `bye`: the agent sends this itself, as it stops."""
    probe: bool | None = False
    """Only asks for the cloud's stream and sequence number, and changes nothing."""


class Ack(_Message):
    """The last stream and sequence number that the cloud has stored for a node. It is sent after the commit."""

    stream: str | None = None
    seq: _Count
    conn: str | int | None = None
    n: _Count | None = None
    error: str | None = None
    features: list[str] | None = None
    """What this cloud understands beyond wire v1. It is in the ack of a report that has `node`."""
    lacks: list[str] | None = None
    """The report's `logs` are stored, except for repeats of these texts, which the cloud does not have."""
    clock: _Milliseconds | None = None
    """The cloud's time, in Unix milliseconds, for a site that has a certificate to renew and a wrong clock."""


def describe(error: ValidationError) -> str:
    """The first validation error, on one short line."""
    fault: Any = error.errors(include_url=False, include_input=False, include_context=False)[0]
    where = ".".join(str(step)[:60] for step in fault["loc"])
    is_name = fault["type"].startswith("string_") and where in ("UID", "Name", "Namespace")
    what = f"must be text of {NAME_RULE}" if is_name else fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "string_pattern_mismatch" and not is_name:
        what = "holds a character that is not allowed"
    return f"{where}: {what}" if where else what
