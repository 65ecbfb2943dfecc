"""Whether a pod or a container counts as not ready, and why."""

from sqlalchemy import ColumnElement, literal_column

from podcourier.cloud.store import views
from podcourier_schemas.columns import condition, init_and_app_statuses
from podcourier_schemas.kubernetes import Json

# With a Boolean type this would be sent as `(…) = 1`, for which SQLite does not use the partial index.
NOT_READY: ColumnElement[bool] = literal_column("(NOT ready AND coalesce(phase, '') <> 'Succeeded')")
_container = views.containers.c
CONTAINER_NOT_READY = _container.ready.is_not(True) & (
    _container.state.is_distinct_from("terminated") | (_container.exit_code != 0)
)
_MAX_CAUSE_LENGTH = 400


def _describe_exit(terminated: Json) -> str:
    reason = f" ({terminated['reason']})" if terminated.get("reason") else ""
    message = f": {terminated['message']}" if terminated.get("message") else ""
    return f"exited with code {terminated.get('exitCode') or 0}{reason}{message}"


def _container_cause(container: Json) -> str | None:
    state = container.get("state") or {}
    if (terminated := state.get("terminated")) and terminated.get("exitCode"):
        return _describe_exit(terminated)
    if not (waiting := state.get("waiting")):
        return None
    # "Back-off restarting" says less than how the last run ended.
    last = (container.get("lastState") or {}).get("terminated")
    if last and waiting.get("reason") == "CrashLoopBackOff":
        return f"last {_describe_exit(last)}"
    return f"waits: {waiting['message']}" if waiting.get("message") else None


def cause(status: Json | None) -> str | None:
    """The first explanation that the status gives: the pod's, a container's or a condition's."""
    status = status or {}
    containers = ((each.get("name"), _container_cause(each)) for each in init_and_app_statuses(status))
    causes = [
        status.get("message"),
        *(f"container {name} {text}" for name, text in containers if text),
        *((condition(status, kind) or {}).get("message") for kind in ("PodScheduled", "Ready")),
    ]
    return next((str(text)[:_MAX_CAUSE_LENGTH] for text in causes if text), None)
