"""The `http://`, `https://` and `kubelet` sources."""

import base64
import contextlib
import hashlib
import ssl
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.calls.http_client import HttpClient, HttpReply, HttpStatusError
from podcourier.edge.sources.calls.replies import add_pods, parse_reply
from podcourier.edge.sources.formats.documents import read_pods
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import Reading, Source, SourceError, field
from podcourier.errors import UsageError
from podcourier.file_version import FileVersion, file_version
from podcourier.link.credentials import read_password, tls_context
from podcourier_schemas.limits import PODS_PER_NODE

if TYPE_CHECKING:
    from podcourier.edge.sources.output.reader import OutputReader, Run

_POD_LIST_START = b'{"kind":"PodList"'
_POD_START = b'{"metadata":{"name":'
_KUBELET_GRANT = "Grant these credentials `get` on nodes/pods, or before Kubernetes 1.33 on nodes/proxy"
_NO_LOGS_HERE = "A kubelet's read-only port has no logs. Add the source cri, or use port 10250"
_LOG_ADVICE = {403: "Grant these credentials `get` on nodes/proxy", 404: _NO_LOGS_HERE, 405: _NO_LOGS_HERE}
_STARTING = "it has just started, and may not list all its pods yet"


class _FileLogin:
    """Files are read again when they change, so that a rotated token or certificate needs no restart."""

    def __init__(self, url: SplitResult, settings: SourceSettings) -> None:
        self._url, self._settings = url, settings
        self._tls: tuple[list[FileVersion | None], ssl.SSLContext] | None = None

    def headers(self) -> dict[str, str]:
        if self._url.username is not None:
            pair = f"{unquote(self._url.username)}:{unquote(self._url.password or '')}"
            return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        if self._settings.token_file is None or self._url.scheme != "https":
            return {}
        token = read_password(self._settings.token_file).strip()
        if not (token.isascii() and token.isprintable()):
            raise SourceError(f"{self._settings.token_file} is not one line of ASCII. Copy the token again")
        return {"Authorization": f"Bearer {token}"}

    def ssl_context(self) -> ssl.SSLContext:
        files = self._settings.ca_file, self._settings.cert_file, self._settings.key_file
        versions = [file_version(file) for file in files if file]
        if self._tls is None or self._tls[0] != versions:
            self._tls = versions, tls_context(*files)
        return self._tls[1]


def parsed_url(text: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        url = urlsplit(text)
        host = url.netloc.rpartition("@")[2].encode("idna")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and b" " not in host:
            return url
    raise UsageError(
        "A source's URL is not valid. Write it like http://HOST:PORT/pods, with a password percent-encoded."
    )


def _hash(body: bytes) -> bytes:
    """Hashes a reply, ignoring the order of a kubelet's pods, which differs on every request."""
    pieces = body.split(_POD_START, PODS_PER_NODE) if body.startswith(_POD_LIST_START) else [body]
    if len(pieces) == 1:
        return hashlib.sha256(body).digest()
    pieces[-1] = pieces[-1].rstrip().removesuffix(b"]}") + b","
    return b"".join(sorted(hashlib.sha256(piece).digest() for piece in pieces))


class UrlSource(Source):
    def __init__(self, url: SplitResult, settings: SourceSettings) -> None:
        path = url.path or "/"
        host = url.netloc.rpartition("@")[2]
        # Neither the login nor the query is shown: both can hold a secret.
        super().__init__(f"{url.scheme}://{(host + path).rpartition('@')[2]}", settings)
        self._client = HttpClient(f"{url.scheme}://{host}", settings.timeout, _FileLogin(url, settings))
        self._path = quote(f"{path}?{url.query}" if url.query else path, safe="/?&=%:;,+@!$'()*[]")
        self._last: tuple[bytes, Reading | str] | None = None

    def read(self) -> Reading:
        body = self._client.get(self._path)
        digest = _hash(body)
        if self._last is None or self._last[0] != digest:
            try:
                self._last = digest, self._parse(body)
            except SourceError as error:
                self._last = digest, str(error)
        if isinstance(outcome := self._last[1], str):
            raise SourceError(outcome)
        return outcome

    def _parse(self, body: bytes) -> Reading:
        return read_pods(body, self.settings.keep_labels)


class KubeletSource(UrlSource):
    """A kubelet answers before it has loaded its pods, so after an outage missing pods get a grace period."""

    sees_static_pods = True

    def __init__(self, url: SplitResult, settings: SourceSettings) -> None:
        path = url.path.rstrip("/").removesuffix("/pods")
        super().__init__(url._replace(path=f"{path}/pods"), settings)
        self.label = f"kubelet:{self.label}"
        self._root = quote(path, safe="/%")
        self._last_complete = Reading({})
        self._was_down = False
        self._grace_until = 0.0

    def read(self) -> Reading:
        try:
            reading = super().read()
        except SourceError as error:
            self._was_down = True
            if isinstance(error, HttpStatusError) and error.status == 403:
                raise HttpStatusError(403, _KUBELET_GRANT) from None
            raise
        if self._was_down:
            self._was_down, self._grace_until = False, time.monotonic() + self.settings.timeout
        has_all = reading.pods and reading.pods.keys() >= self._last_complete.pods.keys()
        if time.monotonic() < self._grace_until and not has_all:
            return replace(reading, problems=(_STARTING,))
        self._last_complete = reading
        return reading

    def _parse(self, body: bytes) -> Reading:
        reply = parse_reply(body)
        # A server that imitates a kubelet may leave out the list's `kind`.
        kind = reply.get("kind", "List" if "items" in reply else "") if isinstance(reply, dict) else ""
        items = (reply.get("items") or []) if kind in ("PodList", "List") else reply
        if not isinstance(items, list):
            raise SourceError("its answer is not a list of pods. Check that this is a kubelet's address")
        pods: dict[str, SeenPod] = {}
        problems = add_pods(pods, filter(None, items))
        return Reading(pods, problems)

    def output_reader(self) -> "OutputReader":
        from podcourier.edge.sources.output.kubelet import KubeletLogs

        return KubeletLogs(self._list_pods, self._open_log, _LOG_ADVICE)

    def _list_pods(self, _: "Run", timeout: float) -> list[Any]:
        pods: list[Any] = field(parse_reply(self._client.open(self._path, timeout).body()), "items", list)
        return pods

    def _open_log(self, run: "Run", query: str, timeout: float) -> HttpReply:
        names = "/".join(quote(name, safe="") for name in (run.namespace, run.pod, run.container))
        return self._client.open(f"{self._root}/containerLogs/{names}?{query}", timeout)
