"""For which stretch of time the cloud can vouch that it heard all that was sent."""

_CLOCK_JUMP_S = 2.0
_STALL_S = 10.0


class ListeningWindow:
    """A node's silence counts only within this stretch. Times are Unix seconds."""

    def __init__(self, wall: float, monotonic: float) -> None:
        self.since = self.through = self._confirmed_at = wall
        self._clock_offset = wall - monotonic
        self._drops = 0

    def interrupt(self, wall: float) -> None:
        """Something sent before now may have been lost."""
        self.since = self.through = wall

    def check_clock(self, wall: float, monotonic: float) -> None:
        if abs(wall - monotonic - self._clock_offset) > _CLOCK_JUMP_S:
            self._clock_offset = wall - monotonic
            self.interrupt(wall)

    def check_drops(self, drops: int, wall: float) -> None:
        """`drops` rises when the broker is known to have dropped something that it had for us."""
        if drops != self._drops:
            self._drops = drops
            self.interrupt(wall)

    def confirm(self, fence_sent_at: float, oldest_unhandled: float | None, wall: float) -> None:
        """The broker has answered a fence, so all that it had before that has reached our inbox."""
        if wall - self._confirmed_at > _STALL_S:
            self.interrupt(wall)  # While we did not read, the broker may have dropped what it had for us.
        self._confirmed_at = wall
        self.through = max(self.through, min(fence_sent_at, oldest_unhandled or fence_sent_at))
