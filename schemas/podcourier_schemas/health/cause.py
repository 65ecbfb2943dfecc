"""Says in one line why a pod is down: what befell the pod, and then each container that fails."""

import re
from collections.abc import Iterable, Mapping

from podcourier_schemas.columns import condition
from podcourier_schemas.health.exits import exit_code, exit_in
from podcourier_schemas.health.traits import Traits
from podcourier_schemas.kubernetes import Json

_MAX_LENGTH = 1000
_ROOM_FOR_MESSAGES = 400  # The parts of a cause share it, so that a long message hides no container.
_SHORTEST_MESSAGE = 40
_NOT_READY = "runs and is not ready"
FAILS_CHECK = "fails its health check"
_EMPTY: Json = {}
_BEING_CREATED = re.compile(r"container \S+ waits( \(ContainerCreating\))?|its phase is Pending, .*")
_STARTING = re.compile(rf"container \S+ ({_NOT_READY}|has not passed its health check yet)")

_Part = tuple[str, object]  # What happened, and a message that may be shortened.


def one_line(text: object, length: int = _MAX_LENGTH) -> str:
    line = " ".join(str(text)[: 4 * length].split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def _describe_exit(ended: Json) -> str:
    code = exit_code(ended)
    reason = f" ({ended['reason']})" if ended.get("reason") else ""
    return f"exited{'' if code is None else f' with code {code}'}{reason}"


def _why_unready(name: str, status: Json) -> str:
    """For Docker and Podman, the edge adds "; container NAME is paused" or the like to Ready's message."""
    message = str((condition(status, "Ready") or _EMPTY).get("message") or "")
    return message.partition(f"; container {name} ")[2].partition("; ")[0] or _NOT_READY


def failing_checks(status: Json) -> list[str]:
    """The containers that run, and fail their health check."""
    names = (
        each.get("name") or "" for each in status.get("containerStatuses") or () if not each.get("ready")
    )
    return [name for name in names if _why_unready(name, status) == FAILS_CHECK]


def _container_part(container: Json, status: Json, may_complete: bool) -> _Part | None:
    name, state = container.get("name") or "", container.get("state") or _EMPTY
    last = exit_in(container, "lastState")
    if (ended := state.get("terminated")) is not None:
        if exit_code(ended) == 0 and may_complete and not ended.get("message"):
            return None
        return _describe_exit(ended), ended.get("message")
    if (waiting := state.get("waiting")) is not None:
        reason = waiting.get("reason")
        if last and reason == "CrashLoopBackOff":  # "Back-off restarting" says less than how the run ended.
            return f"last {_describe_exit(last)}", last.get("message")
        if reason == "PodInitializing":
            return None
        text, message = f"waits ({reason})" if reason else "waits", waiting.get("message")
    elif container.get("ready"):
        return None
    else:
        text, message = _why_unready(name, status) if "running" in state else "is not ready", None
    return f"{text}, and last {_describe_exit(last)}" if last and exit_code(last) else text, message


def _failing(
    containers: Iterable[Json], status: Json, outputs: Mapping[str, str], may_complete: bool
) -> list[_Part]:
    parts: list[_Part] = []
    for container in containers:
        if part := _container_part(container, status, may_complete):
            name = container.get("name") or "?"
            parts.append((f"container {name} {part[0]}", outputs.get(name, part[1])))
    return parts


def _container_parts(status: Json, traits: Traits, outputs: Mapping[str, str]) -> list[_Part]:
    """An app container that has completed is named only if it should keep running, or if nothing else fails."""
    apps, parts = status.get("containerStatuses") or (), []
    if inits := status.get("initContainerStatuses"):
        unfinished = (each for each in inits if exit_code(exit_in(each) or {"exitCode": 1}))
        parts = _failing(unfinished, status, outputs, may_complete=True)
    parts += _failing(apps, status, outputs, may_complete=Traits.KEEPS_RUNNING not in traits)
    return parts or _failing(apps, status, outputs, may_complete=False)


def _condition_part(status: Json) -> _Part:
    for kind in ("PodScheduled", "Ready"):
        found = condition(status, kind) or _EMPTY
        if found.get("status") != "True" and (found.get("reason") or found.get("message")):
            return found.get("reason") or "", found.get("message")
    return f"its phase is {status.get('phase') or 'Unknown'}, and its status says no more", None


def cause_rank(text: str) -> int:
    """How much a cause explains: 0 if it only says "being created", 1 if only "not ready", and else 2."""
    parts = text.split("; ")
    return max(
        0 if _BEING_CREATED.fullmatch(each) else 1 if _STARTING.fullmatch(each) else 2 for each in parts
    )


def cause(status: Json, traits: Traits, check_outputs: Mapping[str, str] = _EMPTY) -> str:
    """`check_outputs` is what the failing health checks printed, by container."""
    parts = _container_parts(status, traits, check_outputs)
    if status.get("reason") or status.get("message"):
        parts.insert(0, (status.get("reason") or "", status.get("message")))
    parts = parts or [_condition_part(status)]
    if Traits.DELETING in traits:
        parts.insert(0, ("it is being deleted", None))
    room = max(_ROOM_FOR_MESSAGES // (sum(bool(message) for _, message in parts) or 1), _SHORTEST_MESSAGE)
    lines = (": ".join(filter(None, (what, one_line(message or "", room)))) for what, message in parts)
    return one_line("; ".join(lines))
