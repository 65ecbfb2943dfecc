"""The JSON API that the dashboard reads. docs/reference/api.md describes it."""

import json
from datetime import UTC, datetime

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError
from sqlalchemy import Connection

from podcourier import __version__
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.web.endpoints import ENDPOINTS, Endpoint, NotFound
from podcourier.cloud.web.reader import CachingReader
from podcourier.errors import PodcourierError, UsageError
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.messages import describe
from podcourier_schemas.times import format_precise_time

_TIMEOUT_S = 20


def _json(body: Json) -> bytes:
    """Unlike orjson, this escapes all non-ASCII text, so a site's control characters cannot reach a terminal."""
    return json.dumps(body, default=format_precise_time, separators=(",", ":")).encode()


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=headers)


def _handler(reader: CachingReader, model: type[Endpoint]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            endpoint = model.model_validate(dict(request.query))
        except ValidationError as error:
            takes = ", ".join(model.model_fields) or "no parameters"
            return error_response(400, f"{describe(error)}. {request.path} takes {takes}.")

        def read(connection: Connection) -> bytes:
            return _json({"as_of": datetime.now(UTC)} | endpoint.respond(connection))

        try:
            body = await reader.get(endpoint, read, _TIMEOUT_S)
        except UsageError as error:
            return error_response(400, str(error))
        except NotFound as error:
            return error_response(404, str(error))
        except PodcourierError as error:
            return error_response(503, str(error))
        return web.Response(body=body, content_type="application/json")

    return handle


def api_routes(reader: CachingReader, stats: Stats) -> list[web.RouteDef]:
    async def cloud(_: web.Request) -> web.Response:
        problems = {part: problem for part, problem in dict(stats.problems).items() if problem}
        body = {"version": __version__, "now": datetime.now(UTC), "problems": problems}
        return web.Response(body=_json(body), content_type="application/json")

    handlers = {name: _handler(reader, model) for name, model in ENDPOINTS.items()} | {"cloud": cloud}
    return [web.get(f"/api/v1/{name}", handler) for name, handler in handlers.items()]
