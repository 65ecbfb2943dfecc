"""The edge's own health, as one value.

The agent derives its log, the lock file, `--http` and the report's `source_error` from it. `status` and
`doctor` run in another process, so they rebuild it from the lock file and the outbox.
"""

import logging
from dataclasses import dataclass, replace
from typing import Literal, Self

from podcourier.edge.state.counters import Counters
from podcourier.edge.state.unsaved import Unsaved
from podcourier_schemas.kubernetes import Json

log = logging.getLogger(__name__)

LinkState = Literal["online", "stuck", "connecting", "unanswered", "refused", "offline", "joining"]

# Other releases' `status` reads these keys. Add none that changes with each heartbeat: an idle edge would write.
_LOCK_FILE_KEYS = (
    "node",
    "link",
    "since",
    "link_error",
    "stuck_error",
    "source_error",
    "disk_error",
    "renewal_error",
)


@dataclass(frozen=True, kw_only=True)
class EdgeHealth:
    """Times are Unix seconds."""

    node: str | None = None
    broker: str | None = None
    running: bool = True
    link: LinkState = "connecting"
    since: float | None = None  # When the link entered that state.
    last_ack_at: float | None = None
    link_error: str | None = None
    stuck_error: str | None = None  # Heartbeats reach the cloud, and records do not.
    renewal_error: str | None = None
    source_error: str | None = None
    disk_error: str | None = None
    unsaved: Unsaved | None = None  # Set with `disk_error`.
    pods: int = 0
    backlog: int = 0
    backlog_bytes: int = 0
    oldest_at: float | None = None
    dropped: int = 0
    overflowed: bool = False  # The outbox has dropped changes, and has not been empty since.
    stream: str | None = None  # The outbox's id for its numbering. A new one means that every pod is resent.
    daily_resync: bool = False
    resync_due: bool = False  # Some pod's latest record was dropped, so every pod will be resent.

    @classmethod
    def from_lock_file(cls, running: bool, content: Json) -> Self:
        health = cls(running=running, **{key: content[key] for key in _LOCK_FILE_KEYS if key in content})
        return health if running else replace(health, link="offline", since=None, stuck_error=None)

    def for_lock_file(self) -> Json:
        content = {key: getattr(self, key) for key in _LOCK_FILE_KEYS}
        return content | {"unsaved": self.unsaved._asdict()} if self.unsaved else content

    def with_outbox(self, counters: Counters, pods: int, oldest_at: float | None) -> Self:
        # A new stream drops the unacknowledged records too, but not for lack of room.
        has_dropped = counters.stream == self.stream and counters.dropped > self.dropped
        return replace(
            self,
            pods=pods,
            backlog=counters.held,
            backlog_bytes=counters.change_bytes,
            oldest_at=oldest_at,
            dropped=counters.dropped,
            overflowed=has_dropped or (self.overflowed and counters.held > 0),
            stream=counters.stream,
            daily_resync=counters.daily,
            resync_due=counters.must_restate,
        )


def log_changes(old: EdgeHealth, new: EdgeHealth) -> None:
    """Log a failure when it starts, changes or ends, not on each retry."""
    for before, error, recovery in (
        (old.source_error, new.source_error, "every source can be read again"),
        (old.disk_error, new.disk_error, "the state folder is writable again"),
        (old.stuck_error, new.stuck_error, "changes reach the cloud again"),
        (old.renewal_error, new.renewal_error, None),
        (old.link_error, new.link_error, None),
    ):
        if error and error != before:
            log.warning("%s", error)
        elif before and not error and recovery:
            log.info("%s", recovery)
    if new.link == "online" and old.link not in ("online", "stuck"):
        log.info("online: connected to the cloud through %s", new.broker)
    if old.stream not in (None, new.stream):
        cause = "a day has passed" if new.daily_resync else "the cloud's copy may differ from this site"
        log.info("sending every pod's status again, because %s", cause)
    if new.overflowed and not old.overflowed:
        log.warning(
            "The outbox is full, so the oldest history is dropped; each pod's latest status is still delivered. "
            "Restore the link to the cloud, or raise --outbox-limit."
        )
    elif old.overflowed and not new.overflowed:
        log.info("the backlog is delivered; changes dropped so far: %d", new.dropped)
