"""What the cloud remembers of a site's clocks, and of the times when it could not hear the site.

A wall clock can be wrong and can jump, so an edge also stamps each change with the id of the machine's boot
and its uptime. The *origin* of a boot is the cloud's time at uptime 0, so origin + uptime dates a change.
Each report gives the present uptime. A delay on the way makes the origin look later, so the earliest is kept.

A sender that gives no uptime has only its wall clock, and the *skew* of that clock from the cloud's.
"""

from dataclasses import dataclass, field

TOLERANCE_MS = 2000  # A smaller difference is network latency, or a time that was cut to whole seconds.
OLDEST_MS = 5 * 365 * 86_400_000  # An older change comes from a clock that was never set.
_DRIFT = 1e-4  # How much slower than the cloud's clock an uptime may count.
_MOST_GAPS = 8


@dataclass(slots=True)
class Timeline:
    """Stored as JSON in `node_rows.timeline_json`. The field names are part of the stored format."""

    runs: list[list[int]] = field(default_factory=list)  # The boot and start of each, the present one last.
    origins: dict[str, int] = field(default_factory=dict)  # By boot.
    guessed: list[str] = field(default_factory=list)  # The boots whose origin no clock supports.
    measured_at: int = 0  # When the present boot's origin was last checked.
    skew: int = 0
    earlier_skew: int = 0  # The skew before a jump of the wall clock, until the store has caught up.
    gaps: list[list[int]] = field(default_factory=list)  # From and until when the site was not heard.
    n: int | None = None  # The counter of the last report.
    said_goodbye: bool = False
    caught_up_at: int | None = None  # The store had every change up to this time.
    newest: int = 0  # No row of the site's history happened later.

    def measure_origin(
        self, boot: int, uptime: int, sent_after: int | None, has_backlog: bool, now: int
    ) -> None:
        """`sent_after` corrects an origin that is too early, as after a virtual machine was paused."""
        origin = now - uptime
        if (known := self.origins.get(str(boot))) is not None:
            # The changes of one reading may be in several reports, and must all get the same time.
            if has_backlog and abs(origin - known) < TOLERANCE_MS:
                return
            known += int(abs(now - self.measured_at) * _DRIFT)
            origin = min(origin, known if sent_after is None else max(known, sent_after - uptime))
        self.origins[str(boot)], self.measured_at = origin, now

    def measure_skew(self, skew: int, longest_delay: int) -> None:
        """A report that took long to arrive makes the clock look slow, by up to `longest_delay`."""
        skew = skew if abs(skew) > TOLERANCE_MS else 0
        if not -longest_delay - TOLERANCE_MS <= skew - self.skew <= TOLERANCE_MS:
            self.earlier_skew, self.skew = self.skew, skew

    def add_gap(self, since: int, until: int) -> None:
        if since < until:
            self.gaps.append([since, until])
        if len(self.gaps) > _MOST_GAPS:
            self.gaps[:2] = [[self.gaps[0][0], self.gaps[1][1]]]

    def was_unheard(self, moment: int) -> bool:
        return any(since <= moment < until for since, until in self.gaps)

    def catch_up(self, now: int) -> None:
        self.caught_up_at, self.gaps, self.earlier_skew = now, [], self.skew

    def booted_at(self) -> int | None:
        return max(self.origins[str(self.runs[-1][0])], 0) if self.runs else None

    def run_start_before(self, boot: int, uptime: int) -> int | None:
        """The uptime at which the agent that saw a change had started."""
        return max((start for of, start in self.runs if of == boot and start <= uptime), default=None)
