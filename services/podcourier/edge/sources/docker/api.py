"""The calls of Docker's API that the source makes. Podman serves them too, beside a list of its own."""

import json
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from podcourier.edge.sources.calls.http_client import HttpClient, HttpReply, HttpStatusError
from podcourier.edge.sources.calls.replies import parse_reply
from podcourier.edge.sources.formats.docker_inspect import Inspection, PodmanPod, parse_inspection, sketch
from podcourier.edge.sources.source import TOO_MANY_PODS, SourceError, field
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.records import BadRecord

PODMAN_HEADER = "Libpod-Api-Version"
_LIBPOD = "/v4.0.0/libpod"
_LIBPOD_LIST = f"{_LIBPOD}/containers/json?all=1"
_NOT_AN_ENGINE = "its answer is not a list of containers. Check that this is Docker's or Podman's socket"


class ListRow(NamedTuple):
    """A change of the row triggers an inspection."""

    id: str
    name: str
    image: str
    labels: Json
    pod: PodmanPod | None
    state: str
    summary: tuple[str, int]


def parse_list_row(row: Any) -> ListRow:
    pod_id = field(row, "Pod", str)
    pod = PodmanPod(pod_id, field(row, "PodName", str) or pod_id[:12], field(row, "IsInfra", bool))
    return ListRow(
        row["Id"],
        next((each for each in field(row, "Names", list) if isinstance(each, str)), ""),
        field(row, "Image", str),
        field(row, "Labels", dict),
        pod if pod_id else None,
        field(row, "State", str),
        (field(row, "Status", str), field(row, "StartedAt", int)),
    )


class EngineApi:
    def __init__(self, engine: str, socket_path: str, timeout: float, keep_labels: Sequence[str]) -> None:
        self.engine = engine
        self._socket_path, self.timeout, self._keep_labels = socket_path, timeout, keep_labels
        self._prefix = ""  # The API's version, as the start of a path.
        self._last_list_worked = False
        self.on_inspection: Callable[[Any, Inspection], None] = lambda *_: None

    def _open(self, path: str, timeout: float | None = None) -> HttpReply:
        return HttpClient(self._socket_path, timeout or self.timeout).open(path)

    def _negotiate(self) -> str:
        """Use the engine's own version, which it cannot refuse. The fields that we read are in all of them."""
        try:
            reply = self._open("/_ping")
        except HttpStatusError:  # A proxy in front of the socket may allow only the containers' paths.
            return ""
        reply.close()
        if PODMAN_HEADER in reply.headers:  # Podman may be serving Docker's socket.
            self.engine = "podman"
        version = reply.headers.get("Api-Version", "")
        return f"/v{version}" if re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,3}", version) else ""

    def containers(self, **filters: str) -> dict[str, ListRow]:
        if not self._last_list_worked:  # An upgrade may have replaced the engine.
            self._prefix = self._negotiate()
        self._last_list_worked = False
        path = _LIBPOD_LIST if self.engine == "podman" else f"{self._prefix}/containers/json?all=1"
        if filters:
            path += "&" + urlencode({"filters": json.dumps({key: [each] for key, each in filters.items()})})
        rows = parse_reply(self._open(path).body())
        if not isinstance(rows, list) or not all(field(row, "Id", str) for row in rows):
            raise SourceError(_NOT_AN_ENGINE)
        if len(rows) > PODS_PER_NODE:
            raise SourceError(TOO_MANY_PODS)
        self._last_list_worked = True
        return {row["Id"]: parse_list_row(row) for row in rows}

    def sketch_of(self, row: ListRow) -> Inspection:
        """What the list alone says of a container."""
        container = sketch(row.id, row.name, row.image, row.labels)
        return parse_inspection(container, self.engine, self._keep_labels)._replace(pod=row.pod)

    def _container_path(self, container_id: str, prefix: str) -> str:
        return f"{prefix}/containers/{quote(container_id, safe='', errors='replace')}"

    def raw_inspection(self, container_id: str, timeout: float) -> Any:
        return parse_reply(
            self._open(f"{self._container_path(container_id, self._prefix)}/json", timeout).body()
        )

    def inspect(self, container_id: str, timeout: float) -> Inspection | None:
        """Returns None if the container is gone."""
        try:
            inspection = self.raw_inspection(container_id, timeout)
            one = parse_inspection(inspection, self.engine, self._keep_labels)
        except (SourceError, BadRecord) as error:
            if isinstance(error, HttpStatusError) and error.status == 404:
                return None
            raise SourceError(f"container {container_id[:12]} cannot be inspected: {error}") from None
        self.on_inspection(inspection, one)
        return one

    def logs(self, container_id: str, timeout: float, **query: object) -> HttpReply:
        """A parameter that is None is left out, and a float is a Unix time."""
        given = {
            key: f"{max(at, 1e-6):.6f}" if isinstance(at, float) else at for key, at in query.items() if at
        }
        # Podman's own call frames a TTY's log too. In Docker's call, it may write an error where the log should be.
        path = self._container_path(container_id, _LIBPOD if self.engine == "podman" else self._prefix)
        return self._open(f"{path}/logs?stdout=1&stderr=1&{urlencode(given)}", timeout)

    def events(self) -> HttpReply:
        return self._open(f"{self._prefix}/events?" + urlencode({"filters": '{"type":["container"]}'}))

    def _past_events(self, timeout: float, **filters: list[str]) -> list[Any]:
        """Docker remembers its last few hundred events. Podman, given `until`, stops before it has read any."""
        end = {"stream": "false"} if self.engine == "podman" else {"until": f"{time.time():.6f}"}
        query = urlencode({"since": 1, **end, "filters": json.dumps(filters)})
        reply = self._open(f"{self._prefix}/events?{query}", timeout)
        return [parse_reply(line) for line in reply.lines(timeout)]

    def past_kills(self) -> list[Any]:
        return self._past_events(self.timeout / 2, event=["kill", "oom"])

    def past_exits(self, container_id: str, timeout: float) -> list[Any]:
        return self._past_events(timeout, event=["die", "died"], container=[container_id])
