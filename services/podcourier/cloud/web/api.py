"""The JSON API that the dashboard reads. docs/reference/api.md describes it."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError
from sqlalchemy import Connection

from podcourier import __version__
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.queries import history, nodes, pods, workloads
from podcourier.cloud.queries.questions import NotFound, Paged, Question
from podcourier.cloud.web.reader import Reader
from podcourier.errors import PodcourierError, UsageError
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.messages import describe
from podcourier_schemas.times import format_precise_time

Answering = Callable[[Connection, Any, datetime], Json]

ENDPOINTS: dict[str, tuple[type[Question], Answering]] = {
    "fleet": (Question, nodes.fleet),
    "nodes": (nodes.NodesQuestion, nodes.list_nodes),
    "node": (nodes.NodeQuestion, nodes.show_node),
    "pods": (pods.PodsQuestion, pods.list_pods),
    "pod": (pods.PodQuestion, pods.show_pod),
    "history": (history.HistoryQuestion, history.list_history),
    "workloads": (workloads.WorkloadsQuestion, workloads.list_workloads),
    "workload": (workloads.WorkloadQuestion, workloads.show_workload),
    "rollouts": (Paged, workloads.list_rollouts),
}
_PATIENCE_S = 20


def _json(answer: Json) -> bytes:
    return json.dumps(answer, default=format_precise_time, separators=(",", ":")).encode()


def refusal(status: int, words: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": words}, status=status, headers=headers)


def _handler(reader: Reader, kind: type[Question], answering: Answering) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            question = kind.model_validate(dict(request.query))
        except ValidationError as error:
            takes = ", ".join(kind.model_fields) or "no parameters"
            return refusal(400, f"{describe(error)}. {request.path} takes {takes}.")

        def read(connection: Connection, now: datetime) -> bytes:
            return _json({"as_of": now} | answering(connection, question, now))

        try:
            body = await reader.answer((answering, question), read, _PATIENCE_S)
        except UsageError as error:
            return refusal(400, str(error))
        except NotFound as error:
            return refusal(404, str(error))
        except PodcourierError as error:
            return refusal(503, str(error))
        return web.Response(body=body, content_type="application/json")

    return handle


def api_routes(reader: Reader, stats: Stats) -> list[web.RouteDef]:
    async def cloud(_: web.Request) -> web.Response:
        problems = {part: problem for part, problem in dict(stats.problems).items() if problem}
        answer = {"version": __version__, "now": datetime.now(UTC), "problems": problems}
        return web.Response(body=_json(answer), content_type="application/json")

    handlers = {name: _handler(reader, *endpoint) for name, endpoint in ENDPOINTS.items()} | {"cloud": cloud}
    return [web.get(f"/api/v1/{name}", handler) for name, handler in handlers.items()]
