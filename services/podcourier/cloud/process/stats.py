"""One cloud process's counters and current problems, for /metrics and /healthz."""

from dataclasses import dataclass, field

from podcourier.cloud.process.watchdog import Watchdog

NOT_CONNECTED_YET = "not connected yet"  # The broker's problem until the first attempt has ended.
CERTIFICATE_PARTS = {holder: f"{holder} certificate" for holder in ("broker", "cloud", "CA")}


def is_warning(part: str | None) -> bool:
    """Whether a `cloud` incident of this part tells of something that still works."""
    return part in CERTIFICATE_PARTS.values()


@dataclass
class ReceiverStats:
    sent: int = 0  # Messages.
    failed_attempts: int = 0
    given_up: int = 0  # Starts and ends that were refused, or not taken in three days.
    waiting: int = 0  # Starts and ends. Only the notifier's leader knows of them.
    oldest_waiting_s: float = 0.0


@dataclass
class Stats:
    """Each field has one writing thread, so none needs a lock. Counters only rise."""

    # By part ("broker", "store", or a job): its current error, or None.
    problems: dict[str, str | None] = field(default_factory=dict)
    store_failing_since: float = 0.0  # Monotonic. It counts only while the store has a problem.
    # By job, such as "feed" or "notifier": whether this process is the leader that runs it.
    leading: dict[str, bool] = field(default_factory=dict)
    watchdog: Watchdog = field(default_factory=Watchdog)
    # By part: what will fail unless someone acts, or None. It opens an incident, and affects nothing else.
    warnings: dict[str, str | None] = field(default_factory=dict)
    certificates_until: dict[str, float] = field(default_factory=dict)  # By holder, in Unix seconds.

    reports: int = 0
    records: int = 0
    rejects: int = 0
    shed_reports: int = 0
    waiting_reports: int = 0
    commits: int = 0
    commit_seconds: float = 0.0

    feed_messages: int = 0

    forward_writes: int = 0
    forward_errors: int = 0
    forward_queue: int = 0

    # By a receiver's name, which holds no secret.
    receivers: dict[str, ReceiverStats] = field(default_factory=dict)
