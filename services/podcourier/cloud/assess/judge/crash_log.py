"""Decides which of a pod's crashes count, from what happened around them, and when they happened."""

from datetime import timedelta
from typing import NamedTuple

import orjson

from podcourier.cloud.assess.judge.changes import Change
from podcourier.cloud.assess.judge.conditions import Conditions
from podcourier.cloud.assess.judge.workload import Pod
from podcourier.cloud.store.schema.assessor_tables import CrashRow
from podcourier.cloud.store.schema.tables import DowntimeRow
from podcourier_schemas.health.crashes import Crash, new_crashes
from podcourier_schemas.health.exits import OOM_KILLED, SIGNAL_CODES
from podcourier_schemas.health.traits import FINISHED_IN_CRI
from podcourier_schemas.times import EPOCH

STOP_MS = 30_000  # A pod that goes within this long of a signal was stopped, and did not crash.
_GARBAGE_COLLECTION_MS = 60_000  # A CRI runtime may list a deleted pod until the kubelet next runs this.
AFTER_BOOT_MS = 600_000  # A runtime may take this long to show how the runs before a boot ended.
_SHUTDOWN_MS = 90_000  # systemd gives a unit this long to stop, and may stop the containers before the agent.
_ROUNDING_MS = 2000  # A status has whole seconds.
# A change this soon after the agent's start was found by its first reading. Not a whole number of seconds: a
# runtime's times are, so a few milliseconds of network delay would decide a tie.
_FIRST_READING_MS = 2500
_MILLISECOND = timedelta(milliseconds=1)


class CrashWindow(NamedTuple):
    """The crashes of a time that may have been stops: one pod's, or with no `uid` the site's."""

    since: int
    until: int
    workload: str | None = None
    uid: str | None = None

    def covers(self, crash: CrashRow) -> bool:
        return (
            crash.may_be_stop
            and self.uid in (None, crash.uid)
            and self.since <= crash.happened_at <= self.until
        )


def _around(shutdown: DowntimeRow) -> CrashWindow:
    return CrashWindow(shutdown.since - _SHUTDOWN_MS, shutdown.until)


class CrashLog:
    """What one step adds to `crashes`, and what it corrects of earlier steps."""

    def __init__(self, conditions: Conditions, new_downtimes: list[DowntimeRow]) -> None:
        self._machine_off = conditions.machine_off
        self._shutdowns = [_around(each) for each in conditions.machine_off if each.kind == "shutdown"]
        self.added: list[CrashRow] = []
        self.stops: list[CrashWindow] = []  # These were no crashes.
        self.restarts: list[CrashWindow] = []  # These were, even if a shutdown followed.
        self.new_shutdowns = [_around(each) for each in new_downtimes if each.kind == "shutdown"]
        # A pod that was removed and is listed again shows its last crash again.
        self.maybe_repeated: list[CrashRow] = []

    def follow(self, pod: Pod, change: Change, is_new: bool) -> list[CrashRow]:
        """Record and return the crashes that a change shows. `pod` is as it was before the change."""
        if change.status_json is None:
            return []
        at = change.at
        rebooted = any(
            pod.changed_at <= off.since < at <= off.until + _FIRST_READING_MS for off in self._machine_off
        )
        memory, status = orjson.loads(pod.runs_json), orjson.loads(change.status_json)
        crashes, memory = new_crashes(memory, status, change.traits, rebooted)
        pod.runs_json = orjson.dumps(memory).decode()
        rows = [_row(each, change, 0 if is_new else pod.first_seen) for each in crashes]
        rows = [
            row._replace(at_shutdown=any(each.covers(row) for each in self._shutdowns))
            for row in rows
            if not self._machine_ended(row, pod.changed_at, at)
        ]
        if is_new and rows:
            keys = {(row.uid, row.container, row.happened_at) for row in rows}
            self.added = [row for row in self.added if (row.uid, row.container, row.happened_at) not in keys]
            self.maybe_repeated += rows
        self.added += rows
        if change.health == "up":
            self._note_restart(pod, at)
        elif pod.stopped_at is None:
            pod.stopped_at = min((row.happened_at for row in rows if row.may_be_stop), default=None)
        return [row for row in rows if not row.at_shutdown]

    def _note_restart(self, pod: Pod, at: int) -> None:
        """A pod that is up again with no boot in between had not been stopped for a shutdown."""
        if pod.stopped_at is not None:
            boots = (off.until + 1 for off in self._machine_off if off.since <= at)
            window = CrashWindow(max(pod.stopped_at, at - _SHUTDOWN_MS, *boots), at, pod.workload, pod.uid)
            self.added = [
                each._replace(may_be_stop=False, at_shutdown=False) if window.covers(each) else each
                for each in self.added
            ]
            self.restarts.append(window)
            pod.stopped_at = None

    def _machine_ended(self, crash: CrashRow, last_seen_at: int, shown_at: int) -> bool:
        recent = [off for off in self._machine_off if off.since <= shown_at <= off.until + AFTER_BOOT_MS]
        if crash.times > 1 or crash.reason == OOM_KILLED:
            return False
        if crash.exit_code is None:  # Only the restart count rose, and the boot explains that.
            return any(last_seen_at <= off.since for off in recent)
        was_signalled = crash.exit_code in (0, *SIGNAL_CODES)
        return was_signalled and any(off.since <= crash.happened_at <= off.until for off in recent)

    def note_stop(self, pod: Pod, at: int) -> None:
        """The pod is removed, marked for deletion or replaced."""
        if pod.stopped_at is not None:
            longest = STOP_MS + (_GARBAGE_COLLECTION_MS if pod.traits & FINISHED_IN_CRI else 0)
            window = CrashWindow(max(at - longest, pod.stopped_at), at, pod.workload, pod.uid)
            self.added = [each for each in self.added if not window.covers(each)]
            self.stops.append(window)
            pod.stopped_at = None


def _row(crash: Crash, change: Change, earliest: int) -> CrashRow:
    """The runtime's own time counts if it is plausible, and else the change's."""
    at = change.at if crash.at is None else (crash.at - EPOCH) // _MILLISECOND + change.clock_offset
    is_plausible = max(earliest - _ROUNDING_MS, 0) <= at <= change.at + _ROUNDING_MS
    return CrashRow(
        node=change.node,
        uid=change.uid,
        namespace=change.namespace,
        pod=change.name,
        workload=change.workload,
        container=crash.container or None,
        image=crash.image,
        happened_at=min(at, change.at) if is_plausible else change.at,
        offline=bool(change.offline),
        exit_code=crash.exit_code,
        reason=crash.reason,
        times=crash.times,
        run=crash.run,
        may_be_stop=crash.may_be_stop,
    )
