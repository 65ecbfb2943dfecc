"""The `kubernetes` source: list and watch the pods of the site's own cluster."""

import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from podcourier.edge.pods.seen_pod import SeenPod, is_our_mirror
from podcourier.edge.sources.calls.http_client import HttpClient, HttpReply, HttpStatusError, as_source_errors
from podcourier.edge.sources.calls.replies import add_pods, parse_reply
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import TOO_MANY_PODS, Amendment, Reading, Source, SourceError, field
from podcourier.kubeconfig import ClusterAccess, load_access
from podcourier_schemas.limits import PODS_PER_NODE

if TYPE_CHECKING:
    from podcourier.edge.sources.output.reader import OutputReader, Run

_PAGE_SIZE = 100
_MAX_PAGES = 1000
_FULL_READ_EVERY_S = 300.0
_GONE = 410
_LOG_ADVICE = {
    403: "Grant these credentials `get` on pods/log",
    404: "The pod or its Node is gone",
    500: "Check that the API server can reach that kubelet",
}
_NOT_KUBERNETES = "its answer is not a list of pods. Check the server in the kubeconfig"


def _without_our_mirrors(manifests: list[Any]) -> list[Any]:
    """If the cloud forwards to this same cluster, reporting a mirror would create another, without end."""
    return [each for each in manifests if not (isinstance(each, dict) and is_our_mirror(each))]


class KubernetesSource(Source):
    sees_static_pods = True

    def __init__(self, kubeconfig: Path | None, settings: SourceSettings) -> None:
        """With no kubeconfig, it logs in as the service account of the pod that it runs in."""
        super().__init__(f"kubernetes:{kubeconfig}" if kubeconfig else "kubernetes", settings)
        self._kubeconfig = kubeconfig
        self._access: ClusterAccess | None = None
        self._uids: set[str] = set()
        self._problems: tuple[str, ...] = ()
        self._list_version = ""

    def _open(self, **query: object) -> HttpReply:
        return self._get(f"pods?{urlencode(query, errors='replace')}")

    def _get(self, path: str, timeout: float | None = None) -> HttpReply:
        with as_source_errors():
            self._access = access = self._access or load_access(self._kubeconfig)
        server = urlsplit(access.server)
        client = HttpClient(
            f"{server.scheme}://{server.netloc.rpartition('@')[2]}", self.settings.timeout, access
        )
        try:
            return client.open(f"{server.path}/api/v1/{path}", timeout)
        except SourceError:
            self._access = None  # Reload it: k3s rewrites its kubeconfig when it rotates its certificates.
            raise

    def _list(self) -> Reading:
        pods: dict[str, SeenPod] = {}
        problems: tuple[str, ...] = ()
        query: dict[str, object] = {"limit": _PAGE_SIZE}
        for _ in range(_MAX_PAGES):
            page = parse_reply(self._open(**query).body())
            if field(page, "kind", str) != "PodList":
                raise SourceError(_NOT_KUBERNETES)
            problems = add_pods(pods, _without_our_mirrors(field(page, "items", list))) or problems
            query["continue"] = field(page, "metadata.continue", str)
            if not query["continue"]:
                self._uids, self._list_version = set(pods), field(page, "metadata.resourceVersion", str)
                self._problems = problems
                return Reading(pods, problems)
        raise SourceError(TOO_MANY_PODS)

    def read(self) -> Reading:
        try:
            return self._list()
        except HttpStatusError as error:
            if error.status != _GONE:
                raise
        return self._list()  # The first list expired between two pages.

    def _amendment(self, manifest: Any, deleted: bool) -> Amendment:
        pods: dict[str, SeenPod] = {}
        if add_pods(pods, _without_our_mirrors([manifest])):
            raise SourceError("an event of its watch is not a pod")
        if deleted:
            self._uids.difference_update(pods)
            return Amendment(dict.fromkeys(pods))
        self._uids.update(pods)
        if len(self._uids) > PODS_PER_NODE:
            raise SourceError(TOO_MANY_PODS)
        return Amendment(pods)

    def follow(self, stop: threading.Event) -> Iterator[Amendment]:
        """Uses short watches, each resuming from the last, so that a hung API server is noticed."""
        seconds = max(1, round(self.settings.timeout))
        full_read_at = time.monotonic() + (seconds if self._problems else _FULL_READ_EVERY_S)
        while (began := time.monotonic()) < full_read_at:
            query = {
                "resourceVersion": self._list_version,
                "allowWatchBookmarks": "true",
                "timeoutSeconds": seconds,
            }
            for line in self._open(watch="true", **query).lines(timeout=seconds + self.settings.timeout):
                event = parse_reply(line)
                kind = field(event, "type", str)
                if kind not in ("ADDED", "MODIFIED", "DELETED", "BOOKMARK"):
                    raise SourceError(f"the watch ended with status {field(event, 'object.code', int)}")
                if version := field(event, "object.metadata.resourceVersion", str):
                    self._list_version = version
                if kind != "BOOKMARK":
                    yield self._amendment(event.get("object"), deleted=kind == "DELETED")
            if stop.wait(max(0, began + min(self.settings.interval, seconds) - time.monotonic())):
                return

    def output_reader(self) -> "OutputReader":
        from podcourier.edge.sources.output.kubelet import KubeletLogs

        return KubeletLogs(self._list_pod, self._open_log, _LOG_ADVICE)

    def _list_pod(self, run: "Run", timeout: float) -> list[Any]:
        """A list of one, since the agent has no right to `get` a pod."""
        query = urlencode({"fieldSelector": f"metadata.name={run.pod}"})
        reply = self._get(f"namespaces/{quote(run.namespace, safe='')}/pods?{query}", timeout)
        pods: list[Any] = field(parse_reply(reply.body()), "items", list)
        return pods

    def _open_log(self, run: "Run", query: str, timeout: float) -> HttpReply:
        namespace, pod, container = (quote(name, safe="") for name in (run.namespace, run.pod, run.container))
        return self._get(f"namespaces/{namespace}/pods/{pod}/log?container={container}&{query}", timeout)
