"""Servers that answer as Docker, Podman or a CRI runtime did in a recording."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
from cri_api.v1 import api_pb2 as api
from google.protobuf.json_format import ParseDict

from tests.edge.sources.samples import CANARY, recording


class RecordedEngine:
    """It refuses a path with no version, or with another than its own."""

    def __init__(self, scenario):
        recorded = recording(scenario)
        self.rows = recorded.get("libpod_list", recorded["list"])
        self.inspections = {each["Id"]: (each, 200) for each in recorded["inspect"]}
        self.event, self.version = b"", "1.41"

    def __call__(self, request):
        match request.path.partition("?")[0].split("/")[1:]:
            case ["_ping"]:
                request.send_response(200)
                request.send_header("Api-Version", self.version)
                request.end_headers()
            case [version, *_] if version not in (f"v{self.version}", "v4.0.0"):
                request.reply(b"", 400)
            case [_, "events"]:
                request.reply(self.event)
            case [*_, "containers", "json"]:
                request.reply(self.rows)
            case [_, "containers", container_id, "json"]:
                request.reply(*self.inspections.get(container_id, (b"", 404)))


@contextlib.contextmanager
def grpc_server(socket_path, service, handlers):
    with ThreadPoolExecutor(16) as threads:
        server = grpc.server(threads, [grpc.method_handlers_generic_handler(service, handlers)])
        server.add_insecure_port(f"unix:{socket_path}")
        server.start()
        try:
            yield
        finally:
            server.stop(0).wait()


@contextlib.contextmanager
def cri_server(socket_path, scenarios, version="v1"):
    """Answers from recordings. `errors` maps a container's id to the error that its status call returns."""
    recorded = [recording(f"cri/{scenario}")["cri"] for scenario in scenarios]
    sandboxes = {each["id"]: each for answers in recorded for each in answers["sandboxes"]}
    containers = {each["id"]: each for answers in recorded for each in answers["containers"]}
    errors, hung, over = {}, set(), threading.Event()

    def container_status(request, call):
        if request.container_id in hung:
            over.wait()
        if request.container_id in errors:
            call.abort(errors[request.container_id], CANARY)
        return {"status": containers[request.container_id]}

    methods = {
        "Version": lambda *_: {"runtimeName": "cri-o"},
        "ListPodSandbox": lambda *_: {"items": list(sandboxes.values())},
        "ListContainers": lambda *_: {"containers": list(containers.values())},
        "PodSandboxStatus": lambda request, _: {"status": sandboxes[request.pod_sandbox_id]},
        "ContainerStatus": container_status,
    }

    def handler(name):
        return grpc.unary_unary_rpc_method_handler(
            lambda *call: ParseDict(methods[name](*call), getattr(api, f"{name}Response")(), True),
            getattr(api, f"{name}Request").FromString,
            lambda response: response.SerializeToString(),
        )

    with grpc_server(
        socket_path, f"runtime.{version}.RuntimeService", {name: handler(name) for name in methods}
    ):
        try:
            yield SimpleNamespace(containers=containers, errors=errors, hung=hung)
        finally:
            over.set()
