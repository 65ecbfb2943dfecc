"""What an edge does not use, it does not load."""

import json
import sys

from tests.edge.sources.runtimes import cri_server
from tests.edge.sources.samples import pod
from tests.support.network.ports import free_port
from tests.support.programs import podcourier


def test_an_edge_reads_a_utf16_file_and_the_cri_without_the_libraries_unused_parts(tmp_path, socket_path):
    (tmp_path / "pod.json").write_text(json.dumps(pod()), "utf-16")
    flags = ["--source", f"file:{tmp_path}/pod.json", "--source", f"cri:{socket_path}", "--crash-logs"]
    flags += ["--node", "shop", "--state-dir", tmp_path / "state"]
    flags += ["--broker", f"mqtt://127.0.0.1:{free_port()}"]
    with cri_server(socket_path, ["running"]):
        done = podcourier(
            "edge", *flags, "--once", "--timeout", "10ms", check=False, env={"PYTHONPROFILEIMPORTTIME": 1}
        )
    assert "Not delivered yet: 2 records" in done.stderr
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert {"bs4.dammit", "grpc"} <= loaded
    assert not loaded & {
        "charset_normalizer.api",
        "soupsieve.css_parser",
        "grpc.aio._call",
        "_lzma",
        "platformdirs",
    }


def test_an_edge_starts_on_a_python_that_was_built_without_ctypes():
    script = "import sys; sys.modules['_ctypes'] = None; from podcourier.cli.main import main; main()"
    assert "--state-dir" in podcourier("edge", "--help", program=[sys.executable, "-c", script]).stdout
