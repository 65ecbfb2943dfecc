"""A runtime's view of a pod, in one model for the CRI, Docker and Podman."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from podcourier_schemas.times import EPOCH


class State(Enum):
    CREATED = auto()
    RUNNING = auto()
    EXITED = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class RuntimeContainer:
    """One instance of a container. Under a kubelet, each restart creates a new instance with the same name."""

    id: str
    """With the runtime's name in front, as in containerd://4f2a."""
    name: str
    state: State
    attempt: int = 0
    image: str = ""
    image_id: str = ""
    created_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    why_unready: str = ""
    """Set while it runs and is not ready, to words such as `is paused`."""
    restarting: bool | None = None
    """Whether it will be restarted. None if the kubelet decides that, and not the runtime."""


@dataclass(frozen=True, slots=True)
class RuntimePod:
    containers: tuple[RuntimeContainer, ...]
    created_at: datetime | None = None
    ips: tuple[str, ...] = ()
    sandbox_ready: bool | None = None
    """None for a runtime that has no sandboxes."""

    def instances(self, name: str) -> list[RuntimeContainer]:
        """Newest first. Sorted by attempt before time, because a site's clock can jump."""
        named = (container for container in self.containers if container.name == name)
        return sorted(named, key=lambda each: (each.attempt, each.created_at or EPOCH, each.id), reverse=True)

    def find(self, name: str) -> RuntimeContainer | None:
        return next(iter(self.instances(name)), None)

    def names(self) -> list[str]:
        return sorted({container.name for container in self.containers})

    def running(self) -> list[RuntimeContainer]:
        return [container for container in self.containers if container.state is State.RUNNING]
