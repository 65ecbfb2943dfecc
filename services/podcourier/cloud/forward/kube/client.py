"""HTTP requests to an API server. Every failure is raised as an `ApiError`."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Self

import aiohttp
import orjson

from podcourier import __version__
from podcourier.cloud.forward.plan.failures import ApiError, WatchCut
from podcourier.cloud.forward.plan.steps import Write
from podcourier.errors import PodcourierError
from podcourier.kubeconfig import ClusterAccess
from podcourier.tasks import DaemonThreads
from podcourier_schemas.kubernetes import Json

_PAGE_SIZE = 250
# A load balancer drops a connection that has been idle for as little as 20 s, often with no reset.
_WATCH_S = 15
_CREDENTIALS_S = 30  # How long credentials are cached. They are then read again, in case they were rotated.
_LONGEST_RETRY_AFTER_S = 600
_MESSAGE_LENGTH = 1000
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json"
# By default the server decodes a write strictly, only to add warnings that the forwarder does not read.
_NO_WARNINGS = {"fieldValidation": "Ignore"}
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_S + 15, sock_connect=10)


def is_last(page: Json | None) -> bool:
    return page is not None and not page["metadata"].get("continue")


class Api:
    """Each instance has its own connection pool. Use it with `async with`."""

    def __init__(self, access: ClusterAccess) -> None:
        self.server = access.server
        self._access = access
        self._credentials: tuple[dict[str, str], ssl.SSLContext]
        self._loaded_at = -math.inf
        self._load_lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": f"podcourier/{__version__}"},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._access.proxy_url,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def write(self, write: Write) -> Json:
        async with self._request(write.method, write.path, _NO_WARNINGS, write) as response:
            return self._parse(await response.read())

    async def get(self, path: str, query: Mapping[str, str] | None = None) -> Json:
        async with self._request("GET", path, query) as response:
            return self._parse(await response.read())

    async def page(self, path: str, query: Mapping[str, str], after: Json | None) -> Json:
        """The page of a list that follows `after`, or its first."""
        paging = {"limit": str(_PAGE_SIZE)} | ({"continue": after["metadata"]["continue"]} if after else {})
        page = await self.get(path, {**query, **paging})
        if "items" not in page:
            raise self._not_kubernetes()
        return page

    async def items(self, path: str, query: Mapping[str, str]) -> list[Json]:
        items: list[Json] = []
        page = None
        while not is_last(page):
            page = await self.page(path, query, page)
            items += page["items"] or ()
        return items

    async def find(self, collection: str, name: str) -> Json | None:
        """Uses a list request, so that the forwarder's role needs no `get` permission."""
        return next(iter(await self.items(collection, {"fieldSelector": f"metadata.name={name}"})), None)

    async def watch(
        self, path: str, query: Mapping[str, str], version: str
    ) -> AsyncIterator[tuple[str, Json]]:
        """Yield events until the server ends the watch. If it does not, the request times out."""
        watching = {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(_WATCH_S)}
        async with self._request("GET", path, {**query, **watching, "resourceVersion": version}) as response:
            rest = b""
            try:
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(self._parse, lines):
                        if event["type"] == "ERROR":
                            raise self._status_error(event["object"].get("code", 500), event["object"])
                        yield event["type"], event["object"]
            except aiohttp.ClientError as error:
                raise WatchCut(f"The connection to the API server {self.server} broke.") from error

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, query: Mapping[str, str] | None, write: Write | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers, tls = await self._load_credentials()
        patch_type = "strategic-merge-patch+json" if write and write.strategic else "merge-patch+json"
        content_type = f"application/{patch_type if method == 'PATCH' else 'json'}"
        accept = _METADATA_ONLY if write and write.metadata_only else "application/json"
        try:
            async with self._session.request(
                method,
                self.server + path,
                params=query,
                data=None if write is None else orjson.dumps(write.body),
                headers=headers | {"Content-Type": content_type, "Accept": accept},
                ssl=tls,
                allow_redirects=False,
                timeout=_WATCH_TIMEOUT if query and "watch" in query else _REQUEST_TIMEOUT,
            ) as response:
                if response.status >= 300:
                    raise await self._response_error(response)
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", error.certificate_error)
            raise ApiError(
                f"The certificate of the API server {self.server} is not trusted: {str(cause).rstrip('.')}. "
                "Check the kubeconfig's CA and server name."
            ) from error
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(
                f"Cannot reach the API server {self.server}: {_cause(error)}. "
                "Check that it runs, and the address in the kubeconfig."
            ) from error

    async def _load_credentials(self) -> tuple[dict[str, str], ssl.SSLContext]:
        async with self._load_lock:
            if time.monotonic() > self._loaded_at + _CREDENTIALS_S:
                access = self._access
                loading = DaemonThreads().submit(lambda: (access.headers(), access.ssl_context()))
                try:
                    self._credentials = await asyncio.wrap_future(loading)
                except PodcourierError as error:
                    raise ApiError(str(error)) from error
                self._loaded_at = time.monotonic()
            return self._credentials

    async def _response_error(self, response: aiohttp.ClientResponse) -> ApiError:
        if response.status == 401:
            self._access.invalidate()
            self._loaded_at = -math.inf
            return ApiError(f"The API server {self.server} does not accept the credentials. Renew them.", 401)
        try:
            status = self._parse(await response.read())
        except ApiError:
            status = {"message": f"{self.server} answered {response.status} {response.reason}"}
        wait = response.headers.get("Retry-After", "")
        return self._status_error(response.status, status, int(wait) if wait.isdecimal() else 0)

    def _status_error(self, code: int, status: Json, retry_after: int = 0) -> ApiError:
        message = " ".join(str(status.get("message") or f"HTTP {code}").split())[:_MESSAGE_LENGTH]
        return ApiError(message, code, status.get("details"), min(retry_after, _LONGEST_RETRY_AFTER_S))

    def _parse(self, body: bytes) -> Json:
        with suppress(orjson.JSONDecodeError):
            if isinstance(parsed := orjson.loads(body), dict):
                return parsed
        raise self._not_kubernetes()

    def _not_kubernetes(self) -> ApiError:
        return ApiError(f"{self.server} is not a Kubernetes API server. Check the address in the kubeconfig.")


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientConnectorError):
        refused = isinstance(error.os_error, ConnectionRefusedError)
        return "connection refused" if refused else str(error.os_error.strerror or "no connection")
    return "the connection broke"
