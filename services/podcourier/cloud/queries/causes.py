"""Why a pod is not ready, in the words of its own status."""

from podcourier_schemas.columns import condition, init_and_app_statuses
from podcourier_schemas.kubernetes import Json

_LONGEST = 400


def _exit(terminated: Json) -> str:
    reason = f" ({terminated['reason']})" if terminated.get("reason") else ""
    message = f": {terminated['message']}" if terminated.get("message") else ""
    return f"exited with code {terminated.get('exitCode') or 0}{reason}{message}"


def _container_cause(container: Json) -> str | None:
    state = container.get("state") or {}
    if (terminated := state.get("terminated")) and terminated.get("exitCode"):
        return _exit(terminated)
    if not (waiting := state.get("waiting")):
        return None
    # "Back-off restarting" says less than how the last run ended.
    last = (container.get("lastState") or {}).get("terminated")
    if last and waiting.get("reason") == "CrashLoopBackOff":
        return f"last {_exit(last)}"
    return f"waits: {waiting['message']}" if waiting.get("message") else None


def cause(status: Json | None) -> str | None:
    status = status or {}
    containers = init_and_app_statuses(status)
    causes = [
        status.get("message"),
        *(
            f"container {each.get('name')} {words}"
            for each in containers
            if (words := _container_cause(each))
        ),
        *((condition(status, kind) or {}).get("message") for kind in ("PodScheduled", "Ready")),
    ]
    return next((str(words)[:_LONGEST] for words in causes if words), None)
