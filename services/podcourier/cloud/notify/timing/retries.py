"""When a receiver that failed is tried again. There is no I/O here, and times are seconds."""

from podcourier.backoff import backoff

GIVE_UP_AFTER_S = 3 * 86_400
_FIRST_PAUSE_S = 1.0
_EAGER_FOR_S = 600
_EAGER_PAUSE_S = 25.0  # With the time that an attempt takes to begin, they are at most 30 s apart.
_LATER_PAUSE_S = 120.0
LONGEST_RETRY_AFTER_S = 3600.0


class Retries:
    def __init__(self) -> None:
        self._failures = 0
        self._attempted_at = 0.0
        self.not_before = 0.0  # What the receiver asked for.
        self._pause_s = 0.0

    @property
    def is_failing(self) -> bool:
        return self._failures > 0

    def failed(self, began_at: float, now: float, retry_after_s: float | None) -> None:
        self._failures += 1
        self._attempted_at = began_at
        self._pause_s = (
            _FIRST_PAUSE_S if retry_after_s else backoff(self._failures, _FIRST_PAUSE_S, _LATER_PAUSE_S)
        )
        self.not_before = now + min(retry_after_s, LONGEST_RETRY_AFTER_S) if retry_after_s else 0

    def reset(self) -> None:
        self._failures, self._pause_s, self.not_before = 0, 0, 0

    def wait_s(self, newest_queued_at: float, now: float) -> float:
        """What was queued last counts, because it waits behind the message that fails."""
        is_eager = self._attempted_at - newest_queued_at < _EAGER_FOR_S
        pause_s = min(self._pause_s, _EAGER_PAUSE_S) if is_eager else self._pause_s
        # A wait that is longer than any that we set means that the clock was set back.
        ours_s = self._attempted_at + pause_s - now if now >= self._attempted_at else 0
        theirs_s = self.not_before - now if self.not_before - now <= LONGEST_RETRY_AFTER_S else 0
        return max(ours_s, theirs_s, 0)
