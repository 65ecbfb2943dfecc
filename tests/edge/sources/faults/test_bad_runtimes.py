"""Runtimes that hang, answer in part or talk nonsense, which the real ones will not do on cue."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import threading

import grpc
import pytest

from podcourier.edge.sources.finding.specs import open_source
from podcourier.edge.sources.formats import docker_pods
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import SourceError
from podcourier_schemas.limits import MIB
from tests.edge.sources.runtimes import RecordedEngine, cri_server, grpc_server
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
from tests.support.programs import PODCOURIER, podcourier
from tests.support.samples.damage import with_one_wrong_value
from tests.support.samples.files import save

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
            pods = [each for reading in readings for each in reading.pods.items()]
            assert pods and all(uid == container_id and seen for uid, seen in pods)


def test_a_bug_in_building_an_engines_pod_fails_each_read_until_it_ends(socket_path, monkeypatch):
    """A later read that passed without the pod would remove it."""
    source = open_source(f"docker:{socket_path}", SourceSettings())
    with web_server(RecordedEngine("docker/running"), socket_path), contextlib.closing(source):
        with monkeypatch.context() as patch:
            patch.setattr(docker_pods, "pod_of", None)
            for _ in range(2):
                with pytest.raises(TypeError):
                    source.read()
        assert len(source.read().pods) == 1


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
        reading = source.read()
        assert (list(reading.pods), len(reading.problems)) == (["uid-web"], 1)
        assert next(source.follow(threading.Event())).pods == reading.pods
        listing["items"].remove(item)
        assert source.read().problems == ()


def test_a_wrong_value_in_a_watchs_event_loses_no_other_pod(tmp_path):
    listing = {"kind": "PodList", "metadata": {"resourceVersion": "1"}, "items": [pod("other")]}
    event = {"type": "MODIFIED", "object": {"metadata": {"name": "web", "uid": "u", "resourceVersion": "2"}}}
    stop = threading.Event()
    with web_server(lambda request: request.reply(event if "watch=" in request.path else listing)) as server:
        source = cluster_at(server, tmp_path)
        for _ in with_one_wrong_value(event):
            pods = dict(source.read().pods)
            with contextlib.suppress(SourceError):  # Any other exception would end the source's thread.
                for amendment in itertools.islice(source.follow(stop), 2):
                    pods |= amendment.pods
            assert pods["uid-other"]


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
import podcourier.edge.agent, podcourier.edge.sources.finding.discovery
from podcourier.edge.pods.runtime.model import State
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.finding.specs import open_source
for spec in "file:a", "kubelet", "kubernetes:a", "docker:a", "cri:a":
    open_source(spec, SourceSettings())
    print("grpc" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["False", "False", "False", "False", "True"]


def test_dockers_api_version_is_negotiated_again_after_an_upgrade(socket_path):
    engine = RecordedEngine("docker/running")
    with web_server(engine, socket_path), watching(f"docker:{socket_path}") as sightings:
        sightings.until(lambda now: now.records and not now.error)
        engine.version, engine.rows = "1.52", []
        sightings.until(lambda now: not now.records and not now.error)
