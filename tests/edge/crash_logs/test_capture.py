"""Which logs are read and when, from runtimes that misbehave on cue."""

import json
import sys
import threading
from subprocess import run

import pytest

from podcourier.edge.crash_logs.failing_checks import FailingChecks
from podcourier.edge.pods.captured import CheckOutput
from podcourier.edge.sources.output.cri_files import read_log_file
from podcourier.edge.sources.output.engine_log import window_of
from podcourier.edge.sources.output.reader import REMOVED, NoLog, Run
from tests.edge.sources.samples import CANARY, capture_once, read, watching, web_server, words
from tests.support.programs import wait_until
from tests.support.samples.crashes import exit_of

AT = 1_700_000_000
STAMP = "2023-11-14T22:13:20.5Z"


class Kubelet:
    """Its one container has crashed. `logs` are the answers, by the query's `previous`."""

    def __init__(self):
        ended = exit_of(AT)
        ended["terminated"]["containerID"] = "containerd://first"
        self.status = {"name": "app", "containerID": "containerd://first", "state": ended}
        self.logs = {"false": lambda: f"{STAMP} login {CANARY}\n"}

    def restart(self):
        self.status |= {"lastState": self.status["state"], "state": {"running": {}}, "restartCount": 1}
        self.status["containerID"] = "containerd://second"

    def __call__(self, request):
        if request.path != "/pods":
            return request.reply(self.logs[request.path.partition("previous=")[2].split("&")[0]]().encode())
        pod = {
            "metadata": {"name": "till", "namespace": "shop", "uid": "u1"},
            "spec": {"containers": [{"name": "app", "env": [{"name": "TOKEN", "value": CANARY}]}]},
            "status": {"phase": "Running", "containerStatuses": [self.status]},
        }
        return request.reply({"kind": "PodList", "items": [pod]})


@pytest.fixture
def kubelet():
    with web_server(Kubelet()) as server:
        server.answer.source = f"kubelet:{server.url}"
        yield server.answer


def test_a_crash_is_read_again_at_a_start_only_if_its_log_was_not_recorded(kubelet, tmp_path):
    known = read(kubelet.source).records
    [log] = capture_once(kubelet.source, known=known)
    assert log.text == "login [redacted]"
    assert capture_once(kubelet.source, known=known, logged={log[:3]}) == []
    (tmp_path / "none.json").write_text("[]")
    assert capture_once(f"file:{tmp_path}/none.json", known=known) == [(*log[:3], None, REMOVED)]


def test_a_restart_during_the_read_does_not_pass_the_next_runs_lines_off_as_the_crashs(kubelet):
    kubelet.logs = {
        "false": lambda: kubelet.restart() or f"{STAMP} second\n",
        "true": lambda: f"{STAMP} first\n",
    }
    assert [each.text for each in capture_once(kubelet.source)] == ["first"]


@pytest.mark.parametrize("body", ["unable to retrieve container logs", "2023-11-14T22:14:00Z a later run\n"])
def test_a_kubelets_answer_that_is_not_the_runs_log_is_not_sent(kubelet, body):
    kubelet.logs["false"] = lambda: body
    assert [each.why_missing for each in capture_once(kubelet.source)] == [REMOVED]


def test_a_read_that_hangs_delays_no_status(kubelet):
    may_answer = threading.Event()
    kubelet.logs = dict.fromkeys(("false", "true"), lambda: may_answer.wait(60) and f"{STAMP} late\n")
    with watching(kubelet.source, crash_logs=True, timeout=60) as sightings:
        sightings.until(lambda now: words(now) == {"till": "Error"})
        kubelet.restart()
        sightings.until(lambda now: words(now) == {"till": "Running"})
        assert sightings.captured == []
        may_answer.set()
        assert [each.text for each in wait_until(lambda: sightings.captured)] == ["late"]


def test_a_read_that_hangs_is_given_up(kubelet):
    over = threading.Event()
    kubelet.logs["false"] = lambda: str(over.wait(60))
    with watching(kubelet.source, crash_logs=True, timeout=0.5) as sightings:
        [log] = wait_until(lambda: sightings.captured)
    over.set()
    assert "in time" in log.why_missing


def test_a_source_with_no_logs_says_so_and_without_the_flag_nothing_of_this_is_loaded(kubelet, tmp_path):
    pod = {"metadata": {"name": "till"}, "status": {"containerStatuses": [kubelet.status]}}
    (tmp_path / "pod.json").write_text(json.dumps(pod))
    [log] = capture_once(f"file:{tmp_path}/pod.json")
    assert log.why_missing.startswith("its source has no logs")

    script = (
        "import sys, podcourier.edge.agent as agent, podcourier.edge.sources.docker;"
        f"agent.Collector(agent.SourceSettings(({kubelet.source!r},))).read_once(); print(*sys.modules)"
    )
    loaded = run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "edge.crash_logs" not in loaded and "sources.output" not in loaded


def test_the_cris_lines_are_joined_across_parts_streams_and_a_rotation(tmp_path):
    path = tmp_path / "0.log"
    (tmp_path / "0.log.20231114-220000.gz").write_bytes(b"\x1f\x8b")
    (tmp_path / "0.log.20231114-221000").write_text(f"{STAMP} stdout F \n{STAMP} stdout P can\n")
    (tmp_path / "1.log").write_text(f"{STAMP} stdout F the next run\n")
    path.write_text(f"{STAMP} stderr F other\n\0\0{STAMP} stdout F ary\n{STAMP} stdout P unfinished\n\0\0")
    assert read_log_file(str(path)) == b"\nother\ncanary\nunfinished"


def test_the_end_of_a_line_that_the_runtime_did_not_split_is_read(tmp_path):
    (tmp_path / "0.log").write_text(f"{STAMP} stdout F {'x' * 1_000_000}!\n{STAMP} stdout F end\n")
    assert read_log_file(str(tmp_path / "0.log")).endswith(b"xx!\nend\n")


def test_a_missing_mount_is_told_from_a_removed_container(tmp_path):
    with pytest.raises(NoLog, match="was removed"):
        read_log_file(f"{tmp_path}/shop_till_u1/app/0.log")
    with pytest.raises(NoLog, match="needs that folder mounted"):
        read_log_file(f"{tmp_path}/pods/shop_till_u1/app/0.log")


@pytest.mark.parametrize(
    ("exits", "next_start", "window"),
    [
        ([9.5, 20.1, 21], 20.5, (9.51, 20.11)),
        ([20.1], None, (8, 20.11)),
        ([], 21, (9.75, 20.5)),  # The engine has forgotten its events.
        ([30], 21, (8, 20.5)),
    ],
)
def test_a_run_from_10_to_20_is_bounded_by_the_engines_exits(exits, next_start, window):
    assert window_of(10, 20, exits, next_start) == pytest.approx(window)


@pytest.mark.parametrize(("output", "most"), [("down at {}".format, 1), (lambda now: "x" * now, 30)])
def test_a_check_that_fails_for_a_day_is_seldom_news(output, most):
    checks, news = FailingChecks(), 0
    for now in range(1, 86_400, 5):
        checks.update("u1", [Run("shop", "till", "app", "docker://1")])
        news += sum(
            checks.is_news(CheckOutput(uid, "app", output(now)), now) for uid, _ in checks.take_due(now)
        )
    assert most * 0.8 <= news <= most
