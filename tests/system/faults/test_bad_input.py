"""A mistake gets one line with its cause and its cure, and SIGTERM ends either side cleanly."""

import os
import signal
import socket
import sqlite3
from contextlib import closing

import pytest

from tests.support.network.ports import free_port
from tests.support.network.relay import Relay
from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.scripted import ask

# Under the time-outs that a process would otherwise sit out, and ample on a busy machine.
_PROMPTLY_S = 13


def complaint(*arguments, exit_code, **settings):
    done = podcourier(*arguments, check=False, **settings)
    assert (done.returncode, done.stdout) == (exit_code, ""), done.stderr
    (line,) = done.stderr.splitlines()
    return line


def stops_cleanly(process, number=signal.SIGTERM):
    process.send_signal(number)
    return process.popen.wait(_PROMPTLY_S) == 0


@pytest.fixture
def nowhere():
    return f"mqtt://127.0.0.1:{free_port()}"


@pytest.fixture
def mute_server():
    """It takes connections and never says a word."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


@pytest.mark.parametrize(
    ("flags", "exit_code", "words"),
    [
        (["--broker", "localhost:1883"], 2, "mqtt://HOST:1883"),
        (["--node", "shop/1"], 2, "--node"),
        (["--source", "ftp://example"], 2, "file:PATH"),
        (["--heartbeat", "soon"], 2, "30s"),
        (["--max-report", "2MB"], 2, "1MiB"),
        (["--topic-prefix", "a/#"], 2, "--topic-prefix"),
        (["--state-dir", "pods.json"], 1, "--state-dir"),
        (["--username", "u", "--password-file", "missing"], 1, "missing"),
    ],
    ids=lambda value: value[-2] if isinstance(value, list) else "",
)
def test_the_edge_names_a_wrong_flag(site, nowhere, flags, exit_code, words):
    assert words in complaint(
        *site.edge_arguments(nowhere), "--once", *flags, exit_code=exit_code, cwd=site.file.parent
    )


@pytest.mark.parametrize(
    ("flags", "exit_code", "words"),
    [
        (["--db", "mysql://db/pods"], 2, "SQLite or Postgres"),
        (["--db", "."], 1, "--db"),
        (["--db", "pods.json"], 1, "not a database"),
        (["--db", "pods.json/store.db"], 1, "--db"),
        (["--group", "main"], 2, "Postgres"),
        (["--kubeconfig", "missing"], 1, "missing"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_the_cloud_names_a_wrong_flag(site, store, nowhere, flags, exit_code, words):
    before = site.file.read_bytes()
    arguments = ["cloud", "--broker", nowhere, "--db", store, *flags]
    assert words in complaint(*arguments, exit_code=exit_code, cwd=site.file.parent)
    assert site.file.read_bytes() == before


def test_an_unreachable_database_is_named_without_its_password(nowhere):
    db = f"postgres://app:hunter2@127.0.0.1:{free_port()}/pods"
    line = complaint("cloud", "--broker", nowhere, "--db", db, exit_code=1)
    assert "refused" in line and "the server runs" in line and "hunter2" not in line


def test_a_port_in_use_is_named(site, store, nowhere, mute_server):
    address = f"127.0.0.1:{mute_server.getsockname()[1]}"
    for arguments in (site.edge_arguments(nowhere), ["cloud", "--broker", nowhere, "--db", store]):
        line = complaint(*arguments, "--http", address, exit_code=1)
        assert address in line and "--http" in line


def test_a_second_agent_on_one_state_folder_is_refused(site, mosquitto, start_edge):
    first = start_edge(site)
    site.play("till")
    assert "Another agent" in complaint(*site.edge_arguments(mosquitto.url), exit_code=1)
    site.play("till")
    assert first.running


def test_status_names_a_folder_that_holds_no_state_or_a_damaged_one(tmp_path):
    assert "no edge state" in complaint("status", "--state-dir", tmp_path, exit_code=1)
    (tmp_path / "state.db").write_text("not a database, " * 100)
    assert "damaged" in complaint("status", "--state-dir", tmp_path, exit_code=1)


def test_an_unusable_broker_is_named_once_and_waited_for(
    broker_with, site, store, start, start_edge, cleanup
):
    """It refuses the login. The words for a closed connection would depend on how soon it is closed."""
    relay = cleanup.enter_context(Relay(broker_with("allow_anonymous false").port))
    both = [start_edge(site, via=relay), start("cloud", "--broker", relay.url, "--db", store)]
    for process in both:
        process.wait_for_log(f"No link to the broker at {relay.url}")
    tried = relay.connections
    wait_until(lambda: relay.connections > tried + 6)
    for process in both:
        assert len(process.log.splitlines()) == 1
        assert stops_cleanly(process)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_ends_both_sides_and_the_edge_says_goodbye(number, site, store, start_edge, start_cloud):
    edge, cloud = start_edge(site, heartbeat="1h"), start_cloud(store)
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("online",)])
    assert stops_cleanly(edge, number)
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("offline",)])
    assert stops_cleanly(cloud, number)
    assert "warning" not in cloud.log


def test_sigterm_ends_both_sides_whichever_thread_receives_it(site, store, start_edge, start_cloud):
    """Any thread may get a signal that was sent to a paused process. Linux prefers the one whose id is given."""
    both = [start_edge(site, heartbeat="1h"), start_cloud(store)]
    site.play("till")
    wait_for_value(lambda: ask(store, "SELECT health FROM workloads"), [("up",)])
    for process in both:
        _, oldest, *_ = os.listdir(f"/proc/{process.pid}/task")
        os.kill(int(oldest), signal.SIGTERM)
        assert process.popen.wait(_PROMPTLY_S) == 0


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts"])
def test_sigterm_ends_both_sides_while_they_connect(scheme, site, store, mute_server, start, cleanup):
    url = f"{scheme}://127.0.0.1:{mute_server.getsockname()[1]}"
    both = [
        start(*site.edge_arguments(url, "1h")),
        start("cloud", "--broker", url, "--db", store, "--no-feed"),
    ]
    for _ in both:
        cleanup.enter_context(mute_server.accept()[0])
    assert all(map(stops_cleanly, both))


def test_sigterm_ends_the_cloud_while_its_database_is_mute(nowhere, mute_server, start):
    db = f"postgres://app@127.0.0.1:{mute_server.getsockname()[1]}/pods?connect_timeout=60"
    cloud = start("cloud", "--broker", nowhere, "--db", db)
    with mute_server.accept()[0]:
        assert stops_cleanly(cloud)


def test_sigterm_ends_both_sides_on_a_stalled_link_and_a_locked_store(
    site, store, relay, start_edge, start_cloud
):
    both = [start_edge(site, via=relay, heartbeat="1h"), start_cloud(store, via=relay)]
    site.play("till")
    site.converges(store)
    with closing(sqlite3.connect(store, isolation_level=None, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        carried = relay.bytes["up"]
        site.play("till")
        wait_until(lambda: relay.bytes["up"] > carried + 200)
        relay.stall()
        assert all(map(stops_cleanly, both))


def test_sigterm_during_once_exits_75(site, nowhere, start):
    site.change("till")
    edge = start(*site.edge_arguments(nowhere), "--once", "--timeout", "1h")
    edge.wait_for_log("No link")
    assert edge.stop() == 75
    assert site.status()["backlog"] == 1
