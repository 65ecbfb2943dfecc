"""One HTTP request to a secret URL, and what its answer means for the message."""

import asyncio
import base64
import os
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from http.client import responses
from urllib.parse import unquote_to_bytes

import aiohttp
from yarl import URL

from podcourier import __version__
from podcourier.cloud.notify.message import Attempt
from podcourier.cloud.notify.timing.retries import LONGEST_RETRY_AFTER_S
from podcourier.errors import UsageError
from podcourier.link.credentials import tls_context
from podcourier.tasks import DaemonThreads

DEADLINE_S = 15.0
# A maintenance page or a proxy's login redirects for a while. The rest ask for another try.
_TEMPORARY = {302, 303, 307, 408, 423, 425, 429}
_CURES = {
    **dict.fromkeys((301, 302, 303, 307, 308), "Redirects are not followed: give the final URL."),
    **dict.fromkeys((400, 415, 422), "Check that the URL's scheme fits this service."),
    **dict.fromkeys((401, 403), "Check its token, password or secret."),
    **dict.fromkeys((404, 405, 410), "Check the URL."),
}
_tls = cache(lambda: tls_context(None, None, None))


def _seconds_to_wait(retry_after: str) -> float | None:
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
        if seconds > 0:
            return min(seconds, LONGEST_RETRY_AFTER_S)
    return None


def attempt_of_status(status: int, retry_after: str = "") -> Attempt:
    """The answer's own words are left out, since many servers repeat the URL in them."""
    if 200 <= status < 300:
        return Attempt("delivered")
    answer = f"{status} {responses.get(status, '')}".strip()
    problem = f"It answered HTTP {answer}. {_CURES.get(status, '')}".strip()
    if status in _TEMPORARY or status >= 500:
        return Attempt("failed", problem, _seconds_to_wait(retry_after))
    return Attempt("refused", problem)


def attempt_of_error(error: BaseException) -> Attempt:
    """A library's message names the URL, so this names the operating system's error beneath it."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Attempt("failed", "Its certificate is not trusted, has ended, or is for another host.")
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, aiohttp.ClientError):
            return Attempt("failed", "TLS failed. Check the URL's scheme and port.")
        if isinstance(cause, socket.gaierror):
            return Attempt("failed", "Its host name was not found. Check the URL, and DNS.")
        if isinstance(cause, TimeoutError):
            return Attempt("failed", "It did not answer in time.")
        beneath = cause.__cause__ or cause.__context__
        if isinstance(cause, OSError) and cause.errno and not beneath:
            return Attempt("failed", f"It cannot be reached: {os.strerror(cause.errno).lower()}.")
        cause = beneath
    return Attempt("failed", "It closed the connection, or its answer was not understood.")


def _parsed(text: str) -> URL:
    with suppress(ValueError):  # Its message may repeat the URL.
        url = URL(text)
        if url.scheme in ("http", "https") and url.raw_host and url.port and not set(text) & set(' "<>'):
            url.raw_host.encode("idna")
            # A signed query must go out as it was written.
            return URL(text, encoded=True).with_scheme(url.scheme) if text.isascii() else url
    raise UsageError(
        "The URL must be http://… or https://…, with a valid host and port, and no spaces or quotes. "
        "In a password, write / ? # and @ as %2F %3F %23 and %40."
    )


class Endpoint:
    def __init__(self, url: str, deadline_s: float = DEADLINE_S) -> None:
        parsed = _parsed(url)
        self.url = parsed.with_user(None)
        self.deadline_s = deadline_s
        self._headers = {"User-Agent": f"podcourier/{__version__}"}
        if parsed.raw_user or parsed.raw_password:
            login = unquote_to_bytes(f"{parsed.raw_user or ''}:{parsed.raw_password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def request(self, method: str, json: bytes | None = None, headers: Mapping[str, str] = {}) -> Attempt:
        """Blocks. It follows no redirect, and does not read the answer's body."""
        content_type = {} if json is None else {"Content-Type": "application/json"}
        try:
            return asyncio.run(self._request(method, json, {**self._headers, **content_type, **headers}))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return attempt_of_error(error)

    async def _request(self, method: str, body: bytes | None, headers: dict[str, str]) -> Attempt:
        asyncio.get_running_loop().set_default_executor(
            DaemonThreads()
        )  # Else a stuck DNS lookup is awaited.
        tls = _tls() if self.url.scheme == "https" else True
        async with (
            asyncio.timeout(self.deadline_s),
            aiohttp.ClientSession(trust_env=True, auto_decompress=False) as session,
            session.request(
                method, self.url, data=body, headers=headers, ssl=tls, allow_redirects=False
            ) as answer,
        ):
            return attempt_of_status(answer.status, answer.headers.get("Retry-After", ""))
