"""How a run of a container ended. An *exit* is the `terminated` of a container's `state` or `lastState`."""

from podcourier_schemas.kubernetes import Json

# The edge gives one of these as an exit's message, where the runtime tells.
STOPPED_ON_REQUEST = "it was stopped on request"
MACHINE_STOPPED = "the machine or its runtime stopped under it"

OOM_KILLED = "OOMKilled"
SIGKILL_CODE, SIGTERM_CODE = 137, 143
SIGNAL_CODES = (SIGKILL_CODE, SIGTERM_CODE)
_EMPTY: Json = {}


def exit_in(container: Json, key: str = "state") -> Json | None:
    found: Json | None = (container.get(key) or _EMPTY).get("terminated")
    return found


def exit_code(ended: Json) -> int | None:
    """Kubernetes leaves out a code of 0 in places, so an absent one is 0 only if the reason agrees."""
    code: int | None = ended.get("exitCode")
    if code is None and (signal := ended.get("signal")):
        return min(128 + int(signal), 255)
    return 0 if code is None and ended.get("reason") in (None, "", "Completed") else code


def is_unrecorded(ended: Json) -> bool:
    """Whether the runtime lost the container, as at a reboot. The exit code is then made up."""
    return (
        ended.get("reason") in ("Unknown", "ContainerStatusUnknown")
        or ended.get("message") == MACHINE_STOPPED
    )


def ended_unrecorded(container: Json) -> bool:
    return is_unrecorded(exit_in(container) or _EMPTY)


def looks_stopped(ended: Json) -> bool:
    """Whether it ended as a container does that is asked to stop."""
    return exit_code(ended) in (0, *SIGNAL_CODES) and ended.get("reason") != OOM_KILLED
