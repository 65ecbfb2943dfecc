import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
import urllib.request

import psutil
import pytest

from podcourier.cli.demo.system import claim_port, dashboard_settings
from tests.support.network.ports import free_port
from tests.support.programs import PODCOURIER, environment, podcourier, wait_until
from tests.support.samples.sites import pod


@pytest.fixture
def home(tmp_path):
    return {"HOME": str(tmp_path / "my home"), "XDG_CACHE_HOME": str(tmp_path / "my home" / ".cache")}


def test_in_a_pipe_it_prints_plain_lines_and_its_queries_work_afterwards(tmp_path, home):
    (tmp_path / "pods.json").write_text(json.dumps([pod("my-own-pod")]))
    flags = ["--pace", 0, "--http", "127.0.0.1:0", "--source", f"file:{tmp_path}/pods.json"]
    done = podcourier(
        "demo", *flags, env=home | {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    )
    narration, _, next_steps = done.stdout.partition("Try next:\n")

    assert done.stderr == "" and "\x1b" not in done.stdout
    assert re.search(r"^sample-oslo +north +offline +3 ", narration, re.MULTILINE)
    assert re.search(r"^sample-madrid +south +degraded +0 +till is missing$", narration, re.MULTILINE)
    assert (
        re.search(r"^your-site +<none> +healthy +0$", narration, re.MULTILINE) and "my-own-pod" in narration
    )
    assert narration.count("waits in the outbox") == 3
    assert re.findall(r"(\w+), \w+ late", narration) == ["OOMKilled", "CrashLoopBackOff", "Running"]
    message = " ".join(re.findall(r"^  \| (.*)", narration, re.MULTILINE))
    assert re.search(r"sample-oslo is back .*link was down.*OOMKilled.*498 of 512 MiB.*http://127", message)

    commands = next_steps.partition("\n\n")[0]
    answers = subprocess.run(
        ["bash", "-ec", commands], env=environment(**home), capture_output=True, text=True
    )
    assert answers.returncode == 0, answers.stderr
    incidents, log, regions = re.split(r"^(?:INFO|REGION) .*\n", answers.stdout, flags=re.MULTILINE)
    assert re.search("workload-down +sample-lisbon +shop +signage", incidents)
    assert re.search("workload-missing +sample-madrid +shop +till", incidents)
    assert log == "WARN the cache uses 498 of 512 MiB\n"
    assert {"north", "south"} <= {line.split()[0] for line in regions.splitlines()}
    assert not [line for line in done.stdout.splitlines() if len(line) > 80 and "export" not in line]


def test_on_a_terminal_it_goes_round_serves_the_dashboard_and_ctrl_c_leaves_nothing(home):
    screen, terminal = pty.openpty()
    command = [*PODCOURIER, "demo", "--pace", "0", "--http", "127.0.0.1:0"]
    demo = psutil.Popen(command, stdout=terminal, stderr=terminal, env=environment(TERM="xterm", **home))
    shown, next_outage = bytearray(), "sample-lisbon loses its link"

    def read_screen():
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 65536))
        return shown.decode(errors="replace")

    try:
        wait_until(lambda: next_outage in read_screen() or demo.poll() is not None, 120)
        assert "\x1b[2K" in read_screen() and "waits in the outbox" in read_screen(), read_screen()
        assert next_outage in read_screen().partition("Ctrl-C stops")[2]
        url = re.search(r"Dashboard: (\S+)", read_screen())[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            assert b"podcourier" in page.read()
        listeners = [link.laddr for link in demo.net_connections() if link.status == "LISTEN"]
        assert {address.ip for address in listeners} == {"127.0.0.1"}
        assert not demo.children()

        demo.send_signal(signal.SIGINT)
        wait_until(lambda: read_screen() and demo.poll() is not None)
        assert demo.returncode == 0
        assert "Traceback" not in read_screen()
        assert read_screen().rfind("\x1b[?25h") > read_screen().rfind("\x1b[?25l")  # The cursor is back.
    finally:
        if demo.poll() is None:
            demo.kill()
        os.close(screen)
        os.close(terminal)


def test_two_demos_at_once_each_have_a_store_and_a_port_and_stop_midway(home, tmp_path, namespace, start):
    demos = [start("demo", "--pace", "10m", inside=namespace, env=home) for _ in range(2)]
    for demo in demos:
        demo.wait_for_log("OUTBOX", timeout=120)
    ports = {re.search(r"Dashboard: .*:(\d+)", demo.log)[1] for demo in demos}
    assert "8080" in ports and len(ports) == 2
    assert len(list(tmp_path.rglob("demo.db"))) == 2
    assert [demos[0].stop(signal.SIGINT), demos[1].stop(signal.SIGHUP)] == [0, 0]


def test_the_dashboard_moves_when_its_default_port_is_taken():
    port = free_port()
    assert dashboard_settings(None, default_port=port).port == port
    with socket.create_server(("127.0.0.1", port)):
        assert dashboard_settings(None, default_port=port).port not in (port, 0)


def test_a_chosen_port_in_use_or_a_missing_source_gets_one_line(home, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            f"--http=127.0.0.1:{taken.getsockname()[1]}": "choose another with --http",
            f"--source=file:{tmp_path}/missing.json": "missing.json",
        }
        for flag, expected in mistakes.items():
            done = podcourier("demo", flag, env=home, check=False)
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
            assert expected in done.stderr


def test_a_port_that_the_demo_picks_stays_reserved_for_its_server():
    address = "127.0.0.1", claim_port("127.0.0.1", 0)
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(address)
    socket.create_server(address).close()
