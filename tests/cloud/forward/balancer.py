"""A load balancer on loopback in front of a real API server. It can refuse requests and cut idle watches."""

import asyncio
import threading
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.support.network.ports import free_port


def is_list(request):
    return request.method == "GET" and "watch" not in request.query


class Balancer:
    """`refusal(request)` returns the HTTP status to answer with, or None to pass the request on."""

    def __init__(self, cluster, folder, refusal=lambda _: None, idle_s=None):
        self._cluster, self._refusal, self._idle_s, self._port = cluster, refusal, idle_s, free_port()
        address = {"server": f"http://127.0.0.1:{self._port}"}
        self.kubeconfig = cluster.write_kubeconfig(
            folder / "balancer.kubeconfig", address, token=cluster.token
        )
        self.lists_begun, self.watches_cut = [], []  # Their paths.
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        self._loop.run_until_complete(self._start())
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=self._cluster.tls))
        self._runner = web.ServerRunner(
            web.Server(self._answer, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _answer(self, request):
        body = await request.read()
        if status := self._refusal(request):
            headers = {"Retry-After": "1"} if status == 429 else {}
            return web.json_response({"message": "the balancer refuses"}, status=status, headers=headers)
        if is_list(request) and "continue" not in request.query:
            self.lists_begun.append(request.path)
        url = self._cluster.server + request.raw_path
        async with self._session.request(request.method, url, data=body, headers=request.headers) as answer:
            if "watch" not in request.query:
                return web.Response(body=await answer.read(), status=answer.status)
            response = web.StreamResponse(status=answer.status)
            await response.prepare(request)
            with suppress(TimeoutError, ConnectionError):
                while chunk := await asyncio.wait_for(answer.content.readany(), self._idle_s):
                    await response.write(chunk)
                return response
        self.watches_cut.append(request.path)
        if request.transport:
            request.transport.abort()
        return response
