"""What `--crash-logs` captures of a container's output. Each text is redacted, printable and within its limit."""

from typing import NamedTuple


class CrashLog(NamedTuple):
    """The last lines of a run that crashed, or why there are none. Exactly one of the two is set."""

    uid: str
    container: str
    run: str  # The crash's `Crash.run`.
    text: str | None = None
    why_missing: str | None = None


class CheckOutput(NamedTuple):
    """What a failing health check printed, on one line. It holds until the container stops failing that check."""

    uid: str
    container: str
    text: str


Captured = CrashLog | CheckOutput
