import json

import pytest

from tests.edge.sources.samples import pod, read, recording
from tests.support.programs import podcourier
from tests.support.samples.files import save


def test_it_prints_kubectls_columns(tmp_path):
    printed = podcourier(
        "scan", save(tmp_path / "pods", [pod("web"), pod("db", reason="Evicted\x1b[2J")])
    ).stdout
    assert [line.split() for line in printed.splitlines()] == [
        ["NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS"],
        ["shop", "db", "1/1", "Evicted\\x1b[2J", "2"],
        ["shop", "web", "1/1", "Running", "2"],
    ]


def test_json_is_the_records_that_an_edge_would_send_in_any_locale(tmp_path):
    manifest = pod(message="café")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = podcourier("scan", "-", "-o", "json", input=json.dumps(manifest), env=ascii_only).stdout
    assert json.loads(printed) == list(read(save(tmp_path / "pod", manifest)).records.values())


def test_a_source_that_fails_is_one_line_after_the_others_pods(tmp_path):
    done = podcourier("scan", save(tmp_path / "pods", pod()), f"docker:{tmp_path}/no.sock", check=False)
    assert done.returncode == 1
    assert "web" in done.stdout
    [line] = done.stderr.splitlines()
    assert f"docker:{tmp_path}/no.sock: there is no such socket" in line


def test_the_variables_hold_several_sources_and_labels(tmp_path):
    a, b = save(tmp_path / "a, and b", pod("a")), save(tmp_path / "b", pod("b"))
    c = save(tmp_path / "c", recording("docker/compose")["inspect"][:1])
    variables = {"PODCOURIER_SOURCE": f"{a},{b}\n {c}", "PODCOURIER_KEEP_LABEL": "x,*.container-number"}
    records = json.loads(podcourier("scan", "-o", "json", env=variables).stdout)
    assert [record["Name"] for record in records] == ["a", "b", "shop-web-1"]
    assert records[2]["Pod"]["metadata"]["labels"]["com.docker.compose.container-number"] == "1"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("dokcer", "'dokcer' is not a kind of source"),
        ("file:", "needs a path"),
        ("http://ann:hush@127.0.0.1:port/", "URL is not valid"),
        ("docker:tcp://127.0.0.1:1", "Unix socket"),
    ],
)
def test_a_misspelt_source_is_a_usage_error(spec, cause):
    done = podcourier("scan", spec, check=False)
    assert done.returncode == 2
    assert cause in done.stderr
    assert "hush" not in done.stderr
