"""Writes what changed to the outbox, and buffers it while the outbox takes no writes."""

from collections.abc import Iterable
from contextlib import suppress

from podcourier.edge.pods.captured import Captured
from podcourier.edge.pods.diff import Changed, changes_to
from podcourier.edge.state.errors import DiskFault
from podcourier.edge.state.logs.buffer import LogBuffer
from podcourier.edge.state.outbox import Outbox
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import LAST_MILLISECOND

MOST_UNWRITTEN = 1000
_TIME_KEYS = ("At", "Uptime", "Missed")


def clock_milliseconds(wall: float) -> int:
    """Clamp the time to the range that the cloud accepts, however wrong the clock is."""
    return min(max(round(wall * 1000), 0), LAST_MILLISECOND)


class Recorder:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self.pods = {
            uid: {key: value for key, value in record.items() if key not in _TIME_KEYS}
            for uid, record in outbox.pods().items()
        }
        self._unwritten: list[Json] = []
        self._lost = 0
        self._logs = LogBuffer(outbox.counters.stream)

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten or self._lost)

    @property
    def has_work(self) -> bool:
        """Whether `write` would write."""
        return self.has_unwritten or self._logs.has_work(self._outbox.counters)

    @property
    def unwritten(self) -> int:
        return len(self._unwritten) + self._lost

    def observe(self, changed: Changed, wall: float, stamp: Json | None = None) -> None:
        """Buffer the changes that these records make. `write` makes it durable."""
        changes = changes_to(self.pods, changed, clock_milliseconds(wall))
        self._unwritten += [change | stamp for change in changes] if stamp else changes
        self._logs.note_changes(changes)
        for uid, record in changed.items():
            if record:
                self.pods[uid] = record
            else:
                self.pods.pop(uid, None)

    def capture(self, captured: Iterable[Captured], wall: float) -> None:
        """Buffer these for `write`. Call it after `observe`, for a check's output counts only while it fails."""
        for each in captured:
            self._logs.add(each, self.pods.get(each.uid), clock_milliseconds(wall))

    def write(self) -> None:
        if self.has_work:
            with suppress(DiskFault):  # The outbox shows it as its `disk_error`.
                self._outbox.add(self._unwritten, self._lost, self._logs.unwritten(self._outbox.counters))
                self._unwritten, self._lost = [], 0
                self._logs.note_written(self._outbox.counters)
        if len(self._unwritten) > MOST_UNWRITTEN + len(self.pods):
            self._trim_buffer()

    def _trim_buffer(self) -> None:
        """Keep the recent changes. Of the older ones, keep each pod's last, so that its status ends up right."""
        split = len(self._unwritten) - MOST_UNWRITTEN // 2
        old, recent = self._unwritten[:split], self._unwritten[split:]
        newest = {change["UID"]: change for change in self._unwritten}
        stored = self._outbox.pods()
        needed = [
            change
            for change in old
            if newest[change["UID"]] is change and (not change.get("Removed") or change["UID"] in stored)
        ]
        self._lost += len(old) - len(needed)
        self._unwritten = needed + recent
