"""The interface of a source, and the limits that hold for all of them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.settings import SourceSettings
from podcourier_schemas.limits import MIB, PODS_PER_NODE

if TYPE_CHECKING:
    from podcourier.edge.sources.output.reader import OutputReader

SOURCE_BYTES = 64 * MIB
SOURCE_OBJECTS = 200_000
OBJECT_VALUES = 1_500_000
OBJECT_DEPTH = 200

TOO_LARGE = f"it is larger than the limit of {SOURCE_BYTES // MIB} MiB. Narrow it to this site's pods"
TOO_MANY_PODS = (
    f"it has more than the limit of {PODS_PER_NODE:,} pods on a node. Split it among several nodes"
)
TOO_DEEP = "is nested deeper than the limit. No pod looks like that: check what wrote it"
TOO_MANY_VALUES = f"has more than the limit of {OBJECT_VALUES:,} values in one object. Check what wrote it"


class SourceError(Exception):
    """The message is sent to the cloud, so it must quote no content or secret, and not vary between retries."""


def field(value: Any, path: str, kind: type) -> Any:
    """Returns the value at a dotted path, or an empty `kind` if it is missing or of another type."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else kind()


@dataclass(frozen=True)
class Reading:
    """A source's pods by UID. If there are `problems`, a pod that is missing here may still exist."""

    pods: Mapping[str, SeenPod]
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Amendment:
    """What an event changes in its source's last reading. None stands for a pod that is gone."""

    pods: Mapping[str, SeenPod | None]


class Source(ABC):
    sees_static_pods = False
    """Whether this source lists the static pods that a kubelet runs."""

    def __init__(self, label: str, settings: SourceSettings) -> None:
        self.label = label
        self.settings = settings

    @property
    def kind(self) -> str:
        return self.label.partition(":")[0]

    @abstractmethod
    def read(self) -> Reading:
        """Read all pods, or raise SourceError. Returning the previous Reading object means no change."""

    def follow(self, stop: threading.Event) -> Iterable[Amendment]:
        """Yield an Amendment for each event until the next full read is due. A polled source only waits."""
        stop.wait(self.settings.interval)
        return ()

    def output_reader(self) -> "OutputReader | None":
        """For `--crash-logs`, which calls it once, before the first read. None if this source has no logs."""
        return None

    def close(self) -> None:  # noqa: B027 (most sources keep no connection)
        """Close any connections. A later `read` opens them again."""
