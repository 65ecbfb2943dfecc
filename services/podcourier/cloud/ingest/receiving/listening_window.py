"""The period in which this consumer is known to have received every message."""

_CLOCK_JUMP_S = 2.0
_STALL_S = 10.0


class ListeningWindow:
    """Missed heartbeats count only between `since` and `through`. Times are Unix seconds."""

    def __init__(self, wall: float, monotonic: float) -> None:
        self.since = self.through = self._confirmed_at = wall
        self._clock_offset = wall - monotonic
        self._drops = 0

    def restart(self, wall: float) -> None:
        """Call this when a message sent before `wall` may have been lost."""
        self.since = self.through = wall

    def check_clock(self, wall: float, monotonic: float) -> None:
        if abs(wall - monotonic - self._clock_offset) > _CLOCK_JUMP_S:
            self._clock_offset = wall - monotonic
            self.restart(wall)

    def check_drops(self, drops: int, wall: float) -> None:
        """`drops` counts the packets for us that the broker is known to have dropped."""
        if drops != self._drops:
            self._drops = drops
            self.restart(wall)

    def confirm(self, barrier_sent_at: float, wall: float) -> None:
        """The broker answered a request sent at `barrier_sent_at`, so all earlier messages have arrived."""
        if wall - self._confirmed_at > _STALL_S:
            self.restart(wall)  # While we were not reading, the broker's queue for us may have overflowed.
        self._confirmed_at = wall
        self.through = max(self.through, barrier_sent_at)
