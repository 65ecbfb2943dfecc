"""The HTTP server, on a thread and an event loop of its own."""

import asyncio
import logging
import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.database import Database
from podcourier.cloud.web.access import access_middleware, add_headers
from podcourier.cloud.web.api import api_routes
from podcourier.cloud.web.monitoring import monitoring_routes
from podcourier.cloud.web.reader import CachingReader
from podcourier.cloud.web.settings import WebSettings
from podcourier.http_socket import http_url, listen

log = logging.getLogger(__name__)
# aiohttp logs a traceback for each request that is not HTTP, such as one to https:// on this port.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

_STATIC = Path(__file__).with_name("static")


async def _page(_: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / "index.html")


def _application(
    settings: WebSettings, reader: CachingReader, monitor: CachingReader, stats: Stats
) -> web.Application:
    application = web.Application(middlewares=[access_middleware(settings)])
    application.on_response_prepare.append(add_headers)
    application.add_routes([web.get("/", _page, name="page"), web.static("/static", _STATIC, name="static")])
    application.add_routes([*api_routes(reader, monitor, stats), *monitoring_routes(monitor, stats)])
    return application


@contextmanager
def serving(settings: WebSettings, db: str | None, stats: Stats) -> Iterator[None]:
    """Bind on entry. The store need not exist yet: until it does, the API returns 503."""
    with (
        listen(settings.host, settings.port) as listener,
        closing(CachingReader(Database(db, read_only=True))) as reader,
        # /readyz and /metrics have threads of their own, and wait for no page's query.
        closing(CachingReader(Database(db, read_only=True), wal_limit=math.inf)) as monitor,
    ):
        loop, stop = asyncio.new_event_loop(), asyncio.Event()

        async def serve() -> None:
            application = _application(settings, reader, monitor, stats)
            runner = web.AppRunner(application, logger=log, access_log=None, shutdown_timeout=0.5)
            await runner.setup()
            await web.SockSite(runner, listener).start()
            await stop.wait()
            await runner.cleanup()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(serve())

        log.info("dashboard at %s/", http_url(settings.host, listener.getsockname()[1]))
        thread = threading.Thread(target=run, name="web", daemon=True)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
