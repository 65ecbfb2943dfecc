"""Several sources are merged into one site, and a source that fails removes no pod."""

import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count, pairwise

import pytest

from podcourier.edge.collector import MAX_QUEUED_PER_SOURCE, Collector, _SourceReader
from podcourier.edge.health import EdgeHealth, log_changes
from podcourier.edge.pods.registry import Registry
from podcourier.edge.pods.seen_pod import seen_pod
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import Reading, Source
from tests.edge.sources.samples import pod, read, watching, web_server, words
from tests.support.programs import wait_until
from tests.support.samples.files import save

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def seen(*manifests):
    return {each.uid: each for each in map(seen_pod, manifests)}


def static(name, phase="Running", **annotations):
    manifest = pod(name, phase)
    manifest["metadata"]["annotations"] = {"kubernetes.io/config.source": "file", **annotations}
    return manifest


def manifest_of(name, image):
    metadata = {"name": name, "namespace": "shop"}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "app", "image": image}]}}


def test_a_source_replaces_its_set_or_updates_single_pods():
    registry = Registry(1, {})
    registry.replace(0, seen(pod("a"), pod("b")))
    registry.update(0, seen(pod("a", "Failed")))
    registry.merge(NOW)
    assert [record["Status"]["phase"] for record in registry.records.values()] == ["Failed", "Running"]
    registry.replace(0, seen(pod("b")))
    registry.merge(NOW)
    assert list(registry.records) == ["uid-b"]


def test_a_pod_goes_when_the_last_source_drops_it_and_a_working_source_is_preferred():
    registry = Registry(2, {})

    def phases():
        registry.merge(NOW)
        return [record["Status"]["phase"] for record in registry.records.values()]

    registry.replace(0, seen(pod("a")))
    registry.replace(1, seen(pod("a", "Failed")))
    assert phases() == ["Running"]
    registry.update(0, {})
    assert phases() == ["Failed"]
    registry.replace(1, {})
    assert phases() == ["Running"]
    registry.replace(0, {})
    assert phases() == []


def test_a_static_pod_its_mirror_and_its_manifest_are_one_pod(tmp_path):
    mirror = static("web-till", "Pending", **{"kubernetes.io/config.mirror": "uid-web-till"})
    mirror["metadata"]["uid"] = "the-mirrors-own"
    snapshot = read(
        save(tmp_path / "api", mirror),
        save(tmp_path / "manifest", manifest_of("web", "nginx")),
        save(tmp_path / "kubelet", static("web-till")),
    )
    assert (list(snapshot.records), words(snapshot)) == (["uid-web-till"], {"web-till": "Running"})


def test_a_manifest_joins_only_the_static_pod_that_it_describes(tmp_path):
    running = [static("web-cache-till-1"), static("web-till-1"), pod("db-7f9c")]
    for each in running:
        del each["spec"]
    manifests = [manifest_of(name, f"{name}:1") for name in ("web", "web-cache", "db")]
    snapshot = read(save(tmp_path / "manifests", manifests), save(tmp_path / "running", running))
    specs = {record["Name"]: record["Pod"].get("spec") for record in snapshot.records.values()}
    images = {name: spec and spec["containers"][0]["image"] for name, spec in specs.items()}
    assert images == {"web-cache-till-1": "web-cache:1", "web-till-1": "web:1", "db-7f9c": None, "db": "db:1"}


def test_only_a_change_of_meaning_makes_a_new_record(tmp_path):
    path = tmp_path / "pods.json"
    with watching(save(path, [pod("a"), pod("b")])) as snapshots:
        first = snapshots.until(lambda now: now.whole)
        probed = [{"status": "True", "type": "Ready", "lastProbeTime": "2026-03-01T10:00:00Z"}]
        save(path, [pod("b", "Failed"), pod("a", conditions=probed, message="")])
        second = snapshots.until(lambda now: words(now)["b"] == "Failed")
    assert second.records["uid-a"] is first.records["uid-a"]
    assert len(snapshots) == 2


def test_restored_pods_are_kept_until_every_source_has_been_read(tmp_path):
    known = read(save(tmp_path / "a", [pod("a"), pod("b"), pod("gone")])).records
    with watching(save(tmp_path / "a", [pod("a", "Failed")]), f"file:{tmp_path}/b", known=known) as snapshots:
        first = snapshots.until(lambda now: now.error)
        assert (words(first), first.whole) == ({"a": "Failed", "b": "Running", "gone": "Running"}, False)
        save(tmp_path / "b", [pod("b")])
        assert set(words(snapshots.until(lambda now: now.whole))) == {"a", "b"}


def hang(request):
    request.rfile.read()


def drip(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\n")
    request.connection.settimeout(0.05)
    while True:
        with suppress(TimeoutError):
            request.connection.recv(1)
        request.wfile.write(b"x")


FAILURES = {
    "it answers 500 Internal Server Error": lambda request: request.reply([], 500),
    "Redirects are not followed": lambda request: request.reply(b"", 302),
    "hung up before the end": lambda request: request.reply(b"[]", length=500),
    "it is empty": lambda request: request.reply(b""),
    "is not HTTP": lambda request: request.wfile.write(b"SSH-2.0\r\n"),
    "does not answer in time": hang,
    "not answer in time": drip,
}


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failing_source_removes_nothing_is_logged_once_and_recovers(cause, caplog):
    caplog.set_level(logging.INFO, "podcourier")
    with (
        web_server(lambda request: request.reply([pod()])) as server,
        watching(server.url, timeout=1 if "in time" in cause else 60) as snapshots,
    ):
        before = snapshots.until(lambda now: now.records and not now.error)
        caplog.clear()
        server.answer, asked = FAILURES[cause], len(server.requests)
        during = snapshots.until(lambda now: cause in str(now.error) and len(server.requests) > asked + 2)
        assert during.records == before.records

        server.answer = lambda request: request.reply({"kind": "PodList", "items": None})
        after = snapshots.until(lambda now: not now.records and not now.error)
    # On a busy machine a read may also time out before or after the failure that the test makes.
    end = snapshots.index(after)
    start = max(at for at in range(end) if snapshots[at] == before)
    # A pause of this process makes a read that is about to time out look hung as well.
    errors = [each.error for each in snapshots[start : end + 1] if "takes too long" not in str(each.error)]
    healths = [EdgeHealth(source_error=error) for error in errors]
    for old, new in pairwise(healths):
        log_changes(old, new)
    assert caplog.text.count(cause) == 1
    assert "can be read again" in caplog.text


def test_a_kubelet_that_is_back_but_has_not_loaded_its_pods_removes_none():
    with (
        web_server(lambda request: request.reply([pod()])) as server,
        watching(f"kubelet:{server.url}", timeout=3600) as snapshots,
    ):
        snapshots.until(lambda now: now.records)
        server.answer = lambda request: request.reply(b"", 503)
        snapshots.until(lambda now: now.error)
        server.answer = lambda request: request.reply({"kind": "PodList", "items": None})
        snapshots.until(lambda now: "just started" in str(now.error))
        server.answer = lambda request: request.reply([pod()])
        snapshots.until(lambda now: not now.error)
    assert all(snapshot.records for snapshot in snapshots)


def test_a_kubelet_that_is_back_with_no_pods_is_believed_after_the_time_out():
    with (
        web_server(lambda request: request.reply(b"", 503)) as server,
        watching(f"kubelet:{server.url}", timeout=0.5) as snapshots,
    ):
        snapshots.until(lambda now: now.error)
        server.answer = lambda request: request.reply([])
        snapshots.until(lambda now: now.whole and not now.error)


def test_a_source_that_hangs_holds_up_no_other(tmp_path):
    with (
        web_server(hang) as server,
        watching(server.url, save(tmp_path / "a", pod()), timeout=0.5) as snapshots,
    ):
        snapshots.until(lambda now: words(now) == {"web": "Running"})
        save(tmp_path / "a", pod(phase="Failed"))
        assert not snapshots.until(lambda now: words(now) == {"web": "Failed"}).whole


def test_a_source_waits_for_a_slow_merger_and_each_reading_keeps_its_place_and_time():
    numbers, wakes = count(), []
    with web_server(lambda request: request.reply([pod(message=str(next(numbers)))])) as server:
        collector = Collector(SourceSettings((server.url,), interval=0.001))
        with collector.watching(lambda: wakes.append(time.time())):
            wait_until(lambda: len(wakes) >= MAX_QUEUED_PER_SOURCE)
            # Another collector reads as often, which shows that the first had the time to read on.
            with web_server(lambda request: request.reply([])) as other, watching(other.url):
                wait_until(lambda: len(other.requests) > 3)
            assert len(server.requests) == MAX_QUEUED_PER_SOURCE
            snapshots = list(collector.merge_queued())
            wait_until(lambda: len(wakes) > MAX_QUEUED_PER_SOURCE)
    messages = [int(each.changed["uid-web"]["Status"]["message"]) for each in snapshots]
    assert messages == list(range(MAX_QUEUED_PER_SOURCE))
    assert all(each.read_at <= woken_at for each, woken_at in zip(snapshots, wakes, strict=False))


def test_a_read_that_never_returns_is_a_failure_until_it_does(tmp_path, monkeypatch):
    source, disk_works, stat = save(tmp_path / "pods", pod()), threading.Event(), os.stat

    def stat_on_a_hung_disk(path, **options):
        if threading.current_thread().name == "source":
            disk_works.wait()
        return stat(path, **options)

    with watching(source, timeout=0.2) as snapshots:
        before = snapshots.until(lambda now: now.whole and not now.error)
        monkeypatch.setattr(os, "stat", stat_on_a_hung_disk)
        assert snapshots.until(lambda now: "takes too long" in str(now.error)).records == before.records
        disk_works.set()
        snapshots.until(lambda now: not now.error)


def test_a_urls_secrets_reach_the_server_and_no_error():
    with web_server(lambda request: request.reply(b"", 401)) as server:
        error = read(server.url.replace("://", "://ann:s%40cret@") + "/pods?token=hush").error
    [(path, headers)] = server.requests
    assert (path, headers["Authorization"]) == ("/pods?token=hush", "Basic YW5uOnNAY3JldA==")
    assert error == f"{server.url}/pods: it answers 401 Unauthorized. Check the credentials"


def test_a_token_is_never_sent_in_the_clear(tmp_path):
    save(tmp_path / "token", "hush")
    with web_server(lambda request: request.reply([])) as server:
        assert read(f"kubelet:{server.url}", token_file=tmp_path / "token").whole
    [(path, headers)] = server.requests
    assert (path, headers["Authorization"]) == ("/pods", None)


def test_a_manifest_reads_the_same_from_a_url_as_from_a_file(tmp_path):
    manifest = manifest_of("web", "nginx")
    with web_server(lambda request: request.reply(manifest)) as server:
        snapshot = read(server.url)
    assert words(snapshot) == {"web": "Unknown"}
    assert snapshot == read(save(tmp_path / "web", manifest))


def test_a_bug_in_a_read_shows_as_a_failure_is_logged_once_and_is_tried_again(caplog):
    class Buggy(Source):
        is_broken, reads = True, 0

        def read(self):
            self.reads += 1
            if self.is_broken:
                raise KeyError("a secret")
            return Reading(seen(pod()))

    source, readings, stop = Buggy("buggy", SourceSettings(interval=0.01)), deque(), threading.Event()
    reader = _SourceReader(source, readings, stop)
    reader.wake = reader.free_slots.release
    thread = reader.start(reader.keep_reading)
    wait_until(lambda: source.reads > 3)
    source.is_broken = False
    wait_until(lambda: readings[-1][1].pods)
    stop.set()
    thread.join()
    assert readings[0][1].problems == ("reading it hit a bug in podcourier (KeyError). See the agent's log",)
    assert caplog.text.count("Traceback") == 1
