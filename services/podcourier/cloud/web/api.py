"""The routes of the JSON API. docs/reference/api.md describes it."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import cache, partial

from aiohttp import web
from aiohttp.typedefs import Handler
from sqlalchemy import Connection

from podcourier import __version__
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.queries.staleness import is_listening
from podcourier.cloud.web.endpoints import ENDPOINTS
from podcourier.cloud.web.endpoints.base import Endpoint, NotFound, Parameters, to_json
from podcourier.cloud.web.endpoints.cloud import GetCloud
from podcourier.cloud.web.endpoints.parameters import in_words
from podcourier.cloud.web.openapi import openapi_document
from podcourier.cloud.web.reader import CachingReader
from podcourier.errors import PodcourierError, UsageError

_TIMEOUT_S = 20
_CLOUD_TIMEOUT_S = 3
_LISTENING_AGE_S = 0.5
_STATUSES = {UsageError: 400, NotFound: 404}


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=headers)


def _handler(
    read: Callable[[web.Request], Awaitable[bytes]], model: type[Parameters] = Parameters
) -> Handler:
    charset = "utf-8" if model.content_type.startswith("text/") else None
    headers = (
        {"Content-Disposition": f'attachment; filename="{model.file_name}"'} if model.file_name else None
    )

    async def handle(request: web.Request) -> web.Response:
        try:
            body = await read(request)
        except PodcourierError as error:
            return error_response(_STATUSES.get(type(error), 503), str(error))
        return web.Response(body=body, headers=headers, content_type=model.content_type, charset=charset)

    return handle


def _read_listening(connection: Connection) -> bytes:
    return b"yes" if is_listening(connection) else b""


@cache
def _document() -> bytes:
    return to_json(openapi_document({**ENDPOINTS, "cloud": GetCloud}))


def api_routes(reader: CachingReader, monitor: CachingReader, stats: Stats) -> list[web.RouteDef]:
    """`monitor` is for the quick reads that must not wait for a page's query."""

    async def listens(timeout_s: float) -> bool:
        return bool(await monitor.get(_read_listening, _read_listening, timeout_s, _LISTENING_AGE_S))

    async def from_store(model: type[Endpoint], request: web.Request) -> bytes:
        endpoint = model.of(request.query.items())
        # A slow answer is cached for long, and must not be served once the cloud stops or starts listening.
        key = endpoint, await listens(_TIMEOUT_S)
        return await reader.get(key, endpoint.body, _TIMEOUT_S)

    async def cloud(_: web.Request) -> bytes:
        # Each is copied first, because other threads write to it.
        problems = {part: problem for part, problem in dict(stats.problems).items() if problem}
        try:
            listening = await listens(_CLOUD_TIMEOUT_S)
        except PodcourierError as error:
            listening, problems = False, {"store": str(error)} | problems
        current = listening and not problems.keys() & {"broker", "store"}
        body = {"version": __version__, "now": datetime.now(UTC), "current": current, "problems": problems}
        warnings = {part: warning for part, warning in dict(stats.warnings).items() if warning}
        ends = {
            holder: datetime.fromtimestamp(at, UTC) for holder, at in dict(stats.certificates_until).items()
        }
        return to_json(body | {"warnings": warnings, "certificates": ends})

    async def document(_: web.Request) -> bytes:
        return _document()

    async def unknown(_: web.Request) -> bytes:
        raise NotFound(f"There is no such endpoint. /api/v1/ has {in_words(list(handlers), 'and')}.")

    handlers = {
        **{name: _handler(partial(from_store, each), each) for name, each in ENDPOINTS.items()},
        "cloud": _handler(cloud),
        "openapi.json": _handler(document),
    }
    routes = [web.get(f"/api/v1/{name}", handler) for name, handler in handlers.items()]
    return [*routes, web.get("/api/{rest:.*}", _handler(unknown))]
