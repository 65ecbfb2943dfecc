"""The edge recovers when it is stopped, its clock jumps, its disk is damaged or full, or it hits a bug."""

import fcntl
import json
import random
import shutil
import signal
import time
from datetime import datetime
from pathlib import Path

import pytest

from podcourier.edge.state.lock import read_lock_file
from tests.support.network.subscriber import ROOT, fed_pods
from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.samples.files import save
from tests.support.samples.sites import HOUR, YEAR
from tests.support.scripted import SAFE_HEARTBEAT, ask, noise

SHIFTED_CLOCK = Path(__file__).parents[1] / "shifted_clock"
INJECTED_BUG = Path(__file__).parents[1] / "injected_bug"


def test_f05_pods_removed_offline_or_while_stopped_stay_removed(
    db, site, mosquitto, relay, start_edge, start_cloud, subscribe
):
    wire = subscribe(f"{ROOT}/up/{site.node}")
    edge = start_edge(site, via=relay)
    start_cloud(db)
    site.play("till", "scale")
    site.converges(db)
    wire.catch_up()
    old_reports = [each.payload for each in wire.messages]

    relay.cut()
    site.play(remove=["scale"])
    relay.restore()
    site.converges(db)
    edge.stop()
    site.change(remove=["till"])
    start_edge(site)
    site.arrives_whole(db)

    for report in (*old_reports, b"the last of them"):
        wire.publish(f"{ROOT}/up/{site.node}", report)
    wait_until(lambda: ask(db, "SELECT * FROM rejects"))
    assert site.stored(db) == {}
    site.arrives_whole(db)
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), {})


def test_f06_the_last_change_wins_whatever_the_clock_says(tmp_path, store, site, start_edge, start_cloud):
    shift_file = tmp_path / "shift"

    def start_shifted():
        return start_edge(site, heartbeat="200ms", env={"PYTHONPATH": SHIFTED_CLOCK, "SHIFT": shift_file})

    def last_seen():
        return ask(store, "SELECT last_seen FROM nodes")

    shifts = [0, -3 * HOUR, YEAR, -time.time(), 0]
    save(shift_file, 0)
    edge = start_shifted()
    start_cloud(store)
    for index, shift in enumerate(shifts):
        save(shift_file, shift)
        site.play("till")
        if index in (2, 3):
            edge.kill()
            edge = start_shifted()
        site.converges(store)
        for _ in range(3):
            wait_until(lambda before=last_seen(): last_seen() != before, what="a heartbeat")  # noqa: B008
        assert ask(store, "SELECT clock_skew_s FROM nodes") == [(pytest.approx(shift, abs=600),)]

    site.arrives_whole(store)
    times = ask(store, "SELECT observed_at, received_at FROM history ORDER BY id")
    ahead = [datetime.fromisoformat(seen) - datetime.fromisoformat(received) for seen, received in times]
    assert [each.total_seconds() for each in ahead] == pytest.approx(shifts, abs=600)


DAMAGE = {
    "truncated": lambda whole: whole[: len(whole) // 2],
    "overwritten": lambda whole: random.Random(0).randbytes(len(whole)),
    "altered": lambda whole: whole.replace(b"shop/pos:1", b"shop/pos:2"),
    "missing": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_f07_a_damaged_state_is_set_aside_and_the_site_converges(
    damage, store, site, mosquitto, start_edge, start_cloud
):
    start_cloud(store)
    site.change("till", "scale", "old")
    podcourier(*site.edge_arguments(mosquitto.url), "--once")
    state = site.state_dir / "state.db"
    if corrupt := DAMAGE[damage]:
        state.write_bytes(corrupted := corrupt(state.read_bytes()))
    else:
        state.unlink()
    site.change("till", "new", remove=["old"])

    edge = start_edge(site)
    site.converges(store)
    assert set(site.history(store)) == set(site.changes)  # "scale" is seen for the first time again.
    assert ask(store, "SELECT count(*) FROM node_history WHERE reason LIKE '%may have a gap'") == [(1,)]
    if corrupt:
        assert (site.state_dir / "state.db.damaged-1").read_bytes() == corrupted
        assert "set aside" in edge.log


@pytest.mark.parametrize("loss", ["overwritten", "deleted"])
def test_f07_the_state_is_lost_under_the_running_agent(loss, store, site, start_edge, start_cloud):
    edge = start_edge(site)
    start_cloud(store)
    site.play("till", "old")
    wait_for_value(lambda: site.status()["backlog"], 0)
    edge.send_signal(signal.SIGSTOP)  # Else it may mend the folder while the files are still being damaged.
    if loss == "deleted":
        shutil.rmtree(site.state_dir)
    else:
        for file in site.state_dir.glob("state.db*"):
            with file.open("r+b") as opened:
                opened.write(random.Random(0).randbytes(file.stat().st_size))
    edge.send_signal(signal.SIGCONT)

    site.change("till", remove=["old"])
    site.converges(store)
    wait_for_value(site.recorded, site.present())


def test_f08_at_the_cap_the_present_gets_through_and_the_loss_is_counted(
    store, site, relay, start_edge, start_cloud
):
    edge = start_edge(site, "--outbox-limit", "20KB", via=relay)
    start_cloud(store)
    site.play("quiet", "old")
    site.converges(store)
    wait_for_value(lambda: site.status()["backlog"], 0)
    relay.cut()
    site.play("quiet", remove=["old"])
    for _ in range(20):
        site.play(*(f"busy-{index}" for index in range(10)))
    edge.wait_for_log("The outbox is full")
    assert site.status()["backlog_bytes"] <= 20_000
    dropped = site.status()["dropped"]

    relay.restore()
    wait_for_value(lambda: site.verdict(store), (dropped, 0, 0, 0))
    assert site.stored(store) == site.present()
    assert ask(store, "SELECT history_dropped FROM nodes") == [(dropped,)]
    assert {("old", None), ("quiet", 2)} < set(site.history(store))
    assert ("busy-0", 3) not in site.history(store)


@pytest.mark.parametrize("when", ["while it runs", "before it starts again", "before its first start"])
def test_f08_on_a_full_disk_the_agent_stays_up_says_why_and_catches_up(
    when, store, site, mounts, start_edge, start_cloud
):
    site.state_dir.mkdir()
    disk = mounts(f"mount -t tmpfs -o size=2m tmpfs {site.state_dir}")
    start_cloud(store)
    site.change("till", "old")
    if when != "before its first start":
        edge = start_edge(site, inside=disk)
        site.converges(store)
    if when == "before it starts again":
        edge.stop()
    assert "No space left" in disk.run("cp", "/dev/zero", site.state_dir / "filler").stderr
    if when != "while it runs":
        edge = start_edge(site, inside=disk)

    site.change("till", "new", remove=["old"], message=noise(20_000))
    edge.wait_for_log("Free some disk space")
    site.converges(store)
    wait_for_value(lambda: ask(store, "SELECT health, stale FROM nodes"), [("disk-failing", False)])
    if when == "while it runs":
        assert "disk is full" in str(ask(store, "SELECT source_error FROM nodes"))
        assert "disk is full" in disk.podcourier("status", "--state-dir", site.state_dir).stdout
    elif when == "before its first start":
        assert "Free some disk space" in disk.podcourier("status", "--state-dir", site.state_dir).stdout

    disk.run("rm", site.state_dir / "filler")
    wait_for_value(lambda: ask(store, "SELECT state, source_error FROM nodes"), [("online", None)])
    assert "set aside" not in edge.log
    if when != "before its first start":
        site.arrives_whole(store)


def test_the_disk_is_given_back_after_a_drain(store, site, start_edge, start_cloud):
    def megabytes():
        return sum(file.stat().st_size for file in site.state_dir.iterdir()) / 1e6

    start_edge(site)
    for _ in range(20):
        site.play(*(f"pod-{index}" for index in range(20)), message=noise(10_000))
    assert megabytes() > 4

    start_cloud(store)
    site.arrives_whole(store)
    wait_until(lambda: megabytes() < 1)


def expect_one_traceback(edge):
    """Check it and clear the log, because the `start` fixture fails a test that leaves a traceback there."""
    edge.stop()
    assert edge.log.count("Traceback") == 1
    assert "KeyError: 'text from the pod'" in edge.log
    edge.log_path.write_text("")


def test_a_bug_in_merging_one_pod_sets_only_that_pod_aside(store, site, start_edge, start_cloud):
    def source_error():
        return ask(store, "SELECT source_error FROM nodes")[0][0]

    start_cloud(store)
    edge = start_edge(site, heartbeat=SAFE_HEARTBEAT, env={"PYTHONPATH": INJECTED_BUG})
    site.play("odd", "till")
    site.converges(store)
    wait_for_value(lambda: site.status()["link"], "online")
    link_since = site.status()["link_since"]
    for _ in range(2):
        site.change("odd", message="bug in one pod")
        site.change("till")
        wait_for_value(lambda: site.stored(store), {"odd": 1, "till": site.steps}, timeout=20)

    error = wait_until(source_error)
    assert "/odd is set aside: merging it hit a bug in podcourier (KeyError)" in error
    assert "text from the pod" not in error
    assert ask(store, "SELECT count(*) FROM pods WHERE NOT stale") == [(0,)]
    assert (site.status()["source_error"], site.status()["link_since"]) == (error, link_since)
    assert edge.log.count(error) == 1

    site.change("odd")
    site.converges(store)
    wait_for_value(source_error, None)
    edge.wait_for_log("can be read again")
    expect_one_traceback(edge)


def test_any_other_bug_in_merging_ends_the_agent(store, site, start_edge, start_cloud):
    edge = start_edge(site, env={"PYTHONPATH": INJECTED_BUG})
    start_cloud(store)
    site.play("till")
    site.converges(store)
    site.change("till", message="bug in all pods")

    assert edge.popen.wait(20) == 1
    expect_one_traceback(edge)
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("offline",)])


def test_status_reads_the_lock_file_of_a_0_1_0_agent(site, start_edge):
    edge = start_edge(site)
    site.play("till")
    edge.stop()
    errors = {"link_error": "no route", "source_error": "no socket", "disk_error": None}
    with (site.state_dir / "agent.lock").open("w") as lock:
        lock.write(json.dumps({"node": "old", "link": "offline", **errors, "since": 5.0}).ljust(4096))
        lock.flush()
        fcntl.flock(lock, fcntl.LOCK_EX)
        expected = {"node": "old", "running": True, "link": "offline", "link_since": 5.0, **errors}
        assert expected.items() <= site.status().items()


def test_heartbeats_write_nothing_to_the_state_folder(store, site, start_edge, start_cloud):
    def last_seen():
        return ask(store, "SELECT last_seen FROM nodes")

    def wait_for_a_heartbeat():
        before = last_seen()
        wait_until(lambda: last_seen() != before, what="a heartbeat")

    def files():
        return {file.name: file.stat().st_mtime_ns for file in site.state_dir.iterdir()}

    def link_since():
        return read_lock_file(site.state_dir)[1].get("since")

    def files_around_a_heartbeat():
        """False if a stall changed the link's state, which the edge rightly writes to its lock file."""
        since, before = link_since(), files()
        wait_for_a_heartbeat()
        after = files()
        return link_since() == since and (before, after)

    start_cloud(store)
    start_edge(site, heartbeat="200ms")
    site.play("till")
    site.converges(store)
    wait_for_value(lambda: site.status()["backlog"], 0)
    for _ in range(8):
        wait_for_a_heartbeat()
    for _ in range(8):
        before, after = wait_until(files_around_a_heartbeat)
        assert before == after
