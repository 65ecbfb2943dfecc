"""Runtimes that hang, answer in part or talk nonsense, which the real ones will not do on cue."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from cri_api.v1 import api_pb2 as api
from google.protobuf.json_format import ParseDict

from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import SourceError
from podcourier.edge.sources.specs import open_source
from podcourier_schemas.limits import MIB
from tests.edge.sources.samples import (
    CANARY,
    pod,
    read,
    recording,
    watching,
    web_server,
    words,
    write_kubeconfig,
)
from tests.support.damage import with_one_wrong_value
from tests.support.files import save
from tests.support.programs import PODCOURIER, podcourier

KNOWN = {"old": {"UID": "old"}}


@pytest.mark.parametrize("kind", ["docker", "podman", "cri"])
def test_a_runtime_that_hangs_meets_a_deadline_and_removes_nothing(socket_path, kind):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(socket_path))
        silent.listen()
        snapshot = read(f"{kind}:{socket_path}", known=KNOWN, timeout=0.5)
    assert "raise --source-timeout" in snapshot.error
    assert (snapshot.records, snapshot.whole) == (KNOWN, False)


@pytest.mark.parametrize("kind", ["docker", "cri"])
@pytest.mark.parametrize(
    "body", [b"", {"message": CANARY}, [CANARY], b'[{"Id": "a"}', f"<{CANARY}>".encode()]
)
def test_another_programs_socket_is_a_failure_that_quotes_nothing(socket_path, kind, body):
    with web_server(lambda request: request.reply(body), socket_path):
        snapshot = read(f"{kind}:{socket_path}", known=KNOWN)
    assert CANARY not in snapshot.error
    assert (snapshot.records, snapshot.whole) == (KNOWN, False)


class RecordedEngine:
    """Answers from a recording."""

    def __init__(self, scenario):
        recorded = recording(scenario)
        self.rows = recorded.get("libpod_list", recorded["list"])
        self.inspections = {each["Id"]: (each, 200) for each in recorded["inspect"]}
        self.event = b""

    def __call__(self, request):
        match request.path.partition("?")[0].split("/"):
            case ["", "events"]:
                request.reply(self.event)
            case ["", *_, "containers", "json"]:
                request.reply(self.rows)
            case ["", "containers", container_id, "json"]:
                request.reply(*self.inspections.get(container_id, (b"", 404)))


def test_a_container_that_cannot_be_inspected_hides_no_other_and_stays(socket_path):
    engine = RecordedEngine("docker/compose")
    broken, other, *_ = engine.inspections
    with web_server(engine, socket_path), watching(f"docker:{socket_path}") as sightings:
        before = sightings.until(lambda now: now.whole)
        engine.inspections[broken] = {"message": CANARY}, 500
        engine.inspections[other][0]["State"]["Status"] = "exited"
        during = sightings.until(lambda now: now.error and "Completed" in words(now).values())
        assert during.error.endswith(
            "cannot be inspected: it answers 500 Internal Server Error. See its own log"
        )
        assert during.records[broken] is before.records[broken]

        engine.rows = [row for row in engine.rows if row["Id"] != broken]
        sightings.until(lambda now: broken not in now.records and not now.error)


@pytest.mark.parametrize("fault", ["hangs", "is cut short"])
def test_a_container_whose_inspection_never_ends_hides_no_other(socket_path, fault):
    engine, over = RecordedEngine("docker/compose"), threading.Event()
    stuck, *others = sorted(engine.inspections)

    def answer(request):
        if stuck not in request.path:
            engine(request)
        elif fault == "hangs":
            over.wait()
        else:
            request.reply(b'{"Id": "')

    with web_server(answer, socket_path):
        snapshot = read(f"docker:{socket_path}", timeout=2)
        over.set()
    assert (sorted(snapshot.records), snapshot.whole) == (others, False)
    assert f"container {stuck[:12]} cannot be inspected" in snapshot.error


@pytest.mark.parametrize("member", range(3))
def test_a_podman_pod_does_not_shrink_when_a_member_cannot_be_inspected_at_the_start(socket_path, member):
    engine = RecordedEngine("podman/pod")
    with web_server(engine, socket_path):
        known = read(f"podman:{socket_path}").records
        engine.inspections[engine.rows[member]["Id"]] = b"", 500
        snapshot = read(f"podman:{socket_path}", known=known)
    assert words(snapshot) == {"sensors": "Running"}
    assert (snapshot.records, snapshot.whole) == (known, False)


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (f'exec: "app --key={CANARY}": stat app --key={CANARY}: no such file or directory', "no such file"),
        (f'error mounting "/{CANARY}" to rootfs: mount /{CANARY}: not a directory', "error mounting: not a"),
        (f"setenv KEY={CANARY} failed", "an error"),
    ],
)
def test_a_runtimes_error_gives_its_cause_and_quotes_nothing(socket_path, tmp_path, error, kept):
    [inspection] = recording("docker/failed-to-start")["inspect"]
    inspection["State"]["Error"] = error
    with cri_server(socket_path, ["exit-0-never"]) as runtime:
        [container] = runtime.containers.values()
        container["message"] = error
        records = read(f"cri:{socket_path}", save(tmp_path / "inspect", inspection)).records
    assert [kept in str(record) for record in records.values()] == [True, True]
    assert CANARY not in str(records)


def test_a_wrong_value_in_an_engines_event_loses_no_container(socket_path):
    engine = RecordedEngine("docker/running")
    [container_id] = engine.inspections
    event = {
        "Action": "die",
        "timeNano": 2 * 10**18,
        "Actor": {"ID": container_id, "Attributes": {"exitCode": "3"}},
    }
    with web_server(engine, socket_path):
        for engine.event in with_one_wrong_value(event):
            with contextlib.closing(
                open_source(f"docker:{socket_path}", SourceSettings(interval=60))
            ) as source:
                readings = [source.read()]
                with pytest.raises(SourceError, match="its stream of events ended"):
                    while True:
                        readings += source.follow(threading.Event())
            assert all(list(reading.pods) == [container_id] for reading in readings)


@pytest.mark.parametrize("items", [None, [pod()]])
def test_a_kubelets_list_needs_no_kind(items):
    with web_server(lambda request: request.reply({"metadata": {}, "items": items})) as server:
        snapshot = read(f"kubelet:{server.url}", known=KNOWN)
    assert (list(snapshot.records), snapshot.error) == (["uid-web"] if items else [], None)


@pytest.mark.parametrize("body", [{}, {"message": CANARY}, {"kind": "NodeList", "items": []}, {"items": 1}])
def test_a_kubelets_answer_that_is_no_list_of_pods_removes_nothing(body):
    with web_server(lambda request: request.reply(body)) as server:
        snapshot = read(f"kubelet:{server.url}", known=KNOWN)
    assert "not a list of pods" in snapshot.error
    assert (snapshot.records, snapshot.whole) == (KNOWN, False)


def cluster_at(server, folder):
    return open_source(f"kubernetes:{write_kubeconfig(folder, server.url)}", SourceSettings(interval=0))


@pytest.mark.parametrize("item", [None, {"metadata": {}}])
def test_a_clusters_item_that_is_no_pod_makes_a_partial_answer_until_the_next_list(tmp_path, item):
    listing = {"kind": "PodList", "items": [item, pod()]}
    event = {"type": "MODIFIED", "object": pod()}
    with web_server(lambda request: request.reply(event if "watch=" in request.path else listing)) as server:
        source = cluster_at(server, tmp_path)
        for reading in (source.read(), next(source.follow(threading.Event()))):
            assert (list(reading.pods), len(reading.problems)) == (["uid-web"], 1)
        listing["items"].remove(item)
        assert source.read().problems == ()


def test_a_wrong_value_in_a_watchs_event_loses_no_other_pod(tmp_path):
    listing = {"kind": "PodList", "metadata": {"resourceVersion": "1"}, "items": [pod("other")]}
    event = {"type": "MODIFIED", "object": {"metadata": {"name": "web", "uid": "u", "resourceVersion": "2"}}}
    stop = threading.Event()
    with web_server(lambda request: request.reply(event if "watch=" in request.path else listing)) as server:
        source = cluster_at(server, tmp_path)
        for _ in with_one_wrong_value(event):
            readings = [source.read()]
            with contextlib.suppress(SourceError):  # Any other exception would end the source's thread.
                readings += itertools.islice(source.follow(stop), 2)
            assert all("uid-other" in reading.pods for reading in readings)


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


@pytest.mark.parametrize("version", ["v1", "v1alpha2"])
def test_a_container_with_no_status_hides_no_other_pod_and_is_asked_for_again(socket_path, version):
    [broken] = recording("cri/crash-loop")["cri"]["containers"]
    with cri_server(socket_path, ["running", "crash-loop"], version) as runtime:
        runtime.errors[broken["id"]] = grpc.StatusCode.UNKNOWN
        with watching(f"cri:{socket_path}") as sightings:
            first = sightings.until(lambda now: now.records)
            assert (words(first), first.whole) == ({"running-edge-1": "Running"}, False)
            assert first.error.endswith(f"it gives no status for app ({broken['id'][:12]}). See its log")
            runtime.errors.clear()
            assert words(sightings.until(lambda now: now.whole))["crash-loop-edge-1"] == "CrashLoopBackOff"


def test_statuses_that_hang_hide_no_other_pod(socket_path):
    with cri_server(socket_path, ["crash-loop", "oom-killed", "running"]) as runtime:
        runtime.hung.update(list(runtime.containers)[:-1])
        with watching(f"cri:{socket_path}", timeout=1) as sightings:
            during = sightings.until(lambda now: now.records and "gives no status" in now.error)
            assert (words(during), during.whole) == ({"running-edge-1": "Running"}, False)
            runtime.hung.clear()
            assert len(sightings.until(lambda now: now.whole).records) == 3


def test_an_answer_larger_than_http2s_window_arrives_and_one_past_the_limit_does_not(socket_path):
    with cri_server(socket_path, ["running"]) as runtime:
        [container] = runtime.containers.values()
        container["annotations"]["padding"] = "x" * MIB
        assert words(read(f"cri:{socket_path}")) == {"running-edge-1": "Running"}
        container["annotations"]["padding"] *= 64
        assert "limit of 64 MiB" in read(f"cri:{socket_path}", timeout=100).error


def test_a_grpc_server_with_no_cri_is_named_as_such(socket_path):
    with cri_server(socket_path, [], version="other"):
        assert "does not serve the CRI" in read(f"cri:{socket_path}").error


def test_a_grpc_reply_that_is_not_the_cris_message_is_one_line_of_error(socket_path):
    handlers = {"Version": grpc.unary_unary_rpc_method_handler(lambda *_: b"\xff" + CANARY.encode())}
    with grpc_server(socket_path, "runtime.v1.RuntimeService", handlers):
        [line] = podcourier("scan", f"cri:{socket_path}", check=False).stderr.splitlines()
    assert line.endswith("it does not answer as a CRI runtime. Check the socket, and the runtime's log.")


@pytest.mark.parametrize("cause", ["there is no such socket", "nothing listens there", "permission denied"])
def test_a_cri_socket_that_cannot_be_opened_is_one_line_with_the_cause(socket_path, cause):
    # Root may open any socket, but not from a user namespace in which it is nobody.
    program = ["unshare", "--map-user=65534", *PODCOURIER] if os.geteuid() == 0 else PODCOURIER
    with socket.socket(socket.AF_UNIX) as unused:
        if cause != "there is no such socket":
            unused.bind(str(socket_path))
            socket_path.chmod(0 if cause == "permission denied" else 0o600)
        [line] = podcourier("scan", f"cri:{socket_path}", check=False, program=program).stderr.splitlines()
    assert cause in line


def test_a_cri_socket_with_too_long_a_path_is_one_line_with_the_cause(socket_path):
    [line] = podcourier("scan", f"cri:{socket_path}{'x' * 108}", check=False).stderr.splitlines()
    assert "path too long" in line


def test_a_restarted_runtime_is_read_at_the_first_try(socket_path):
    with contextlib.closing(open_source(f"cri:{socket_path}", SourceSettings())) as source:
        for _ in range(3):
            with cri_server(socket_path, ["running"]):
                assert len(source.read().pods) == 1
            for _ in range(3):
                with pytest.raises(SourceError):
                    source.read()


def test_a_cri_socket_is_read_by_any_path_and_never_through_a_proxy(socket_path):
    socket_path.with_name("a b%41?#é").symlink_to(socket_path)
    with cri_server(socket_path, ["running"]), web_server(lambda request: request.reply(b"")) as proxy:
        variables = dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"), proxy.url)
        done = podcourier("scan", "cri:a b%41?#é", env=variables, cwd=socket_path.parent)
    assert ("running-edge-1" in done.stdout, done.stderr) == (True, "")


def test_only_the_cri_source_imports_grpc():
    script = """
import sys
import podcourier.edge.agent, podcourier.edge.sources.discovery
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.specs import open_source
for spec in "file:a", "kubelet", "kubernetes:a", "docker:a", "cri:a":
    open_source(spec, SourceSettings())
    print("grpc" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["False", "False", "False", "False", "True"]
