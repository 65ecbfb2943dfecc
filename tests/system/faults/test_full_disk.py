"""The site's disk is full or read-only."""

import json

import pytest

from tests.support.programs import wait_for_value, wait_until
from tests.support.scripted import ask, noise
from tests.support.web import Client

NODE = "SELECT health, stale, history_dropped FROM nodes"
FAILING, HEALTHY = [("disk-failing", False, 0)], [("healthy", False, 0)]


class SmallDisk:
    def __init__(self, site, mounts):
        site.state_dir.mkdir()
        self._folder, self.inside = (
            site.state_dir,
            mounts(f"mount -t tmpfs -o size=2m tmpfs {site.state_dir}"),
        )

    def fill(self):
        assert "No space left" in self.inside.run("cp", "/dev/zero", self._folder / "filler").stderr

    def free(self):
        self.inside.run("rm", self._folder / "filler")

    def remount(self, mode):
        assert self.inside.run("mount", "-o", f"remount,{mode}", self._folder).returncode == 0

    def status(self, *flags):
        return self.inside.podcourier("status", "--state-dir", self._folder, *flags).stdout

    def fact(self, key):
        return json.loads(self.status("-o", "json") or "{}").get(key)


@pytest.fixture
def disk(site, mounts):
    return SmallDisk(site, mounts)


@pytest.fixture
def monitor():
    return Client()


def wait_for_backlog(monitor, records):
    wait_for_value(lambda: monitor.metrics()["edge_backlog_records"], records)


@pytest.fixture
def edge(store, site, disk, relay, monitor, start_edge, start_cloud):
    """It has delivered two pods."""
    site.change("till", "old")
    agent = start_edge(site, "--http", monitor.address, inside=disk.inside, via=relay)
    start_cloud(store)
    site.converges(store)
    wait_for_backlog(monitor, 0)
    return agent


def test_what_is_sent_from_memory_arrives_once_also_across_a_restart(
    store, site, disk, relay, monitor, edge, start_edge
):
    relay.cut()
    for count in (1, 2):
        site.change("till")
        wait_for_backlog(monitor, count)
    disk.fill()
    site.change("till", message=noise(20_000))
    edge.wait_for_log("Free some disk space")
    relay.restore()
    for removed in (["old"], []):
        site.change("till", remove=removed, message=noise(20_000))
        site.converges(store)
    wait_for_value(lambda: ask(store, NODE), FAILING)
    assert ask(store, "SELECT disk_used_pct FROM nodes") == [(100,)]
    wait_for_backlog(monitor, 0)
    shown = disk.status()
    assert "disk is full" in shown and "confirmed" not in shown and "yes" not in shown.split()

    edge.kill()
    disk.free()
    start_edge(site, inside=disk.inside)
    site.change("new")
    site.arrives_whole(store)
    wait_for_value(lambda: ask(store, NODE), HEALTHY)


def test_with_the_link_down_a_restart_counts_what_it_loses(
    store, site, disk, relay, monitor, edge, start_edge
):
    relay.cut()
    disk.fill()
    for count in (1, 2, 3):
        site.change("till", message=noise(20_000))
        wait_for_backlog(monitor, count)
    wait_for_value(lambda: disk.fact("unsaved"), 3)
    edge.kill()
    assert "Dropped: 3 changes" in disk.status()

    start_edge(site, inside=disk.inside)
    site.converges(store)
    wait_for_value(lambda: ask(store, NODE), [("disk-failing", False, 3)])
    assert site.verdict(store) == (2, 0, 0, 0)
    disk.free()
    wait_for_value(lambda: ask(store, NODE), [("healthy", False, 3)])


def test_a_backlog_that_filled_the_disk_drains_and_gives_it_back(store, site, relay, monitor, edge):
    relay.cut()
    for step in range(1, 5):
        site.change(*(f"pod-{number}" for number in range(12)), message=noise(50_000))
        wait_for_backlog(monitor, 12 * step)
    site.change(remove=[f"pod-{number}" for number in range(12)])
    edge.wait_for_log("Free some disk space")
    relay.restore()
    site.arrives_whole(store)
    wait_for_value(lambda: ask(store, NODE), HEALTHY)


def test_one_write_that_filled_the_disk_gives_it_back(store, site, edge):
    pods = [f"pod-{number}" for number in range(30)]
    site.change(*pods, message=noise(50_000))
    edge.wait_for_log("Free some disk space")
    site.change(remove=pods)
    site.arrives_whole(store)
    wait_for_value(lambda: ask(store, NODE), HEALTHY)


def test_a_start_on_a_read_only_disk(store, site, disk, edge, start_edge):
    edge.kill()
    disk.remount("ro")
    site.change("till", remove=["old"])
    start_edge(site, inside=disk.inside)
    site.arrives_whole(store)
    wait_for_value(lambda: ask(store, NODE), FAILING)
    shown = disk.status()
    assert "read-only" in shown and "confirmed" not in shown

    disk.remount("rw")
    wait_for_value(lambda: ask(store, NODE), HEALTHY)
    site.change("till")
    site.arrives_whole(store)
    wait_until(lambda: "confirmed everything" in disk.status())
