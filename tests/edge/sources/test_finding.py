"""Which engine is read when no socket is given, and the advice when a source refuses us."""

import hashlib
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from podcourier.edge.sources.finding.discovery import discover
from podcourier.edge.sources.finding.specs import open_source
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import SourceError
from podcourier.errors import UsageError
from tests.support.programs import PODCOURIER, find_program, podcourier

_SETTINGS = SourceSettings()


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """Docker's settings, with the contexts `rootless`, which is the current one, and `remote`."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text('{"currentContext": "rootless"}', encoding="utf-8-sig")
    for name, host in {"rootless": "unix:///rootless.sock", "remote": "ssh://me@engine.invalid"}.items():
        folder = tmp_path / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
        folder.mkdir(parents=True)
        (folder / "meta.json").write_text(json.dumps({"Name": name, "Endpoints": {"docker": {"Host": host}}}))
    return tmp_path


def test_the_engine_is_the_one_that_dockers_own_client_would_use(monkeypatch):
    assert open_source("docker", _SETTINGS).label == "docker:/rootless.sock"
    monkeypatch.setenv("DOCKER_CONTEXT", "default")
    assert open_source("docker", _SETTINGS).label.endswith("/docker.sock")
    monkeypatch.setenv("DOCKER_CONTEXT", "remote")
    monkeypatch.setenv("DOCKER_HOST", "unix:///named.sock")
    assert open_source("docker", _SETTINGS).label == "docker:/named.sock"


@pytest.mark.parametrize("content", ["", "[]", "{", '{"currentContext": 7}'])
def test_settings_that_name_no_context_mean_the_usual_socket(docker_config, content):
    (docker_config / "config.json").write_text(content)
    assert open_source("docker", _SETTINGS).label.endswith("/docker.sock")


@pytest.mark.parametrize(
    ("engine", "variable", "value", "named"),
    [
        (
            "docker",
            "DOCKER_HOST",
            "tcp://me:secret@127.0.0.1:1",
            "DOCKER_HOST names an engine on the network",
        ),
        ("podman", "CONTAINER_HOST", "ssh://me:secret@127.0.0.1:1/x", "CONTAINER_HOST names"),
        ("docker", "DOCKER_CONTEXT", "remote", "context 'remote' names"),
        ("docker", "DOCKER_CONTEXT", "typo", "context 'typo' is not in"),
    ],
)
def test_an_engine_that_cannot_be_read_is_refused_unless_a_socket_is_given(
    monkeypatch, engine, variable, value, named
):
    monkeypatch.setenv(variable, value)
    for attempt in (lambda: open_source(engine, _SETTINGS), lambda: discover(_SETTINGS)):
        with pytest.raises(UsageError, match=named) as refusal:
            attempt()
        assert "secret" not in str(refusal.value)
    assert open_source(f"{engine}:/given.sock", _SETTINGS).label == f"{engine}:/given.sock"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run as root with no capabilities")
def test_root_without_capabilities_is_not_told_to_be_root(socket_path):
    with socket.socket(socket.AF_UNIX) as rootless:
        rootless.bind(str(socket_path))
        os.chown(socket_path.parent, 1000, 1000)
        program = [find_program("setpriv"), "--bounding-set=-all", *PODCOURIER]
        error = podcourier("scan", f"docker:{socket_path}", program=program, check=False).stderr
    assert "CAP_DAC_OVERRIDE" in error and "as root" not in error


def test_a_kubelet_that_forbids_us_names_the_permission():
    class Forbidding(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Forbidding) as kubelet:
        threading.Thread(target=kubelet.handle_request).start()
        with pytest.raises(SourceError, match=r"403 Forbidden.*nodes/pods"):
            open_source(f"kubelet:http://127.0.0.1:{kubelet.server_port}", _SETTINGS).read()
