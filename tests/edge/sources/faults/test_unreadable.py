"""A container that its runtime lists and says no more about. Only its own pod is unknown."""

import threading

import grpc
import pytest

from podcourier.edge.sources.docker.api import EngineApi
from podcourier_schemas.health.own import why_unreadable
from tests.edge.sources.runtimes import RecordedEngine, cri_server
from tests.edge.sources.samples import CANARY, read, recording, watching, web_server, words
from tests.support.programs import podcourier
from tests.support.samples.files import save


def unknown(snapshot):
    """Why each unreadable pod is so, by name."""
    whys = {record["Name"]: why_unreadable(record["Status"]) for record in snapshot.records.values()}
    return {name: why for name, why in whys.items() if why}


def test_it_keeps_its_last_status_and_holds_up_no_change_or_removal(socket_path):
    engine = RecordedEngine("docker/compose")
    broken, stopped, removed = engine.inspections
    with web_server(engine, socket_path), watching(f"docker:{socket_path}") as sightings:
        before = sightings.until(lambda now: now.whole)
        answer, engine.inspections[broken] = engine.inspections[broken], ({"message": CANARY}, 500)
        why = unknown(sightings.until(unknown))
        assert why == {
            "shop-web-1": f"container {broken[:12]} cannot be inspected: "
            "it answers 500 Internal Server Error. See its own log"
        }

        engine.inspections[stopped][0]["State"]["Status"] = "exited"
        engine.rows = [row for row in engine.rows if row["Id"] != removed]
        sightings.until(lambda now: words(now) == {"shop-web-1": "Running", "shop-worker-2": "Completed"})

        engine.inspections[broken] = answer
        after = sightings.until(lambda now: not unknown(now))
    assert (
        after.records[broken]["Status"]["containerStatuses"]
        == before.records[broken]["Status"]["containerStatuses"]
    )
    assert not any(snapshot.error for snapshot in sightings)


def test_one_that_stays_listed_though_its_engine_cannot_find_it_is_unknown(socket_path):
    engine = RecordedEngine("docker/compose")
    lost, *_ = engine.inspections
    with web_server(engine, socket_path), watching(f"docker:{socket_path}") as sightings:
        sightings.until(lambda now: now.whole)
        answer = engine.inspections.pop(lost)
        assert list(unknown(sightings.until(unknown))) == ["shop-web-1"]
        engine.inspections[lost] = answer
        assert len(sightings.until(lambda now: not unknown(now)).records) == 3


def test_one_that_fails_only_while_it_is_removed_is_simply_gone(socket_path):
    engine = RecordedEngine("docker/compose")
    leaving, *_ = engine.inspections

    def answer(request):
        if leaving in request.path:
            engine.rows = [row for row in engine.rows if row["Id"] != leaving]
            request.reply(b"", 500)
        else:
            engine(request)

    with web_server(engine, socket_path) as server, watching(f"docker:{socket_path}") as sightings:
        sightings.until(lambda now: now.whole)
        server.answer = answer
        sightings.until(lambda now: leaving not in now.records)
    assert not any(snapshot.error or unknown(snapshot) for snapshot in sightings)


@pytest.mark.parametrize("fault", ["hangs", "is cut short"])
def test_one_that_was_never_inspected_is_named_from_the_list(socket_path, fault, monkeypatch):
    engine, over = RecordedEngine("docker/compose"), threading.Event()
    stuck, *_ = engine.inspections

    def answer(request):
        if stuck not in request.path:
            engine(request)
        elif fault == "hangs":
            over.wait()
        else:
            request.reply(b'{"Id": "')

    def inspect_stuck_briefly(api, container_id, timeout, inspect=EngineApi.inspect):
        """The others keep their long time-out, which a busy machine cannot use up."""
        return inspect(api, container_id, timeout / 100 if container_id == stuck else timeout)

    monkeypatch.setattr(EngineApi, "inspect", inspect_stuck_briefly)
    with web_server(answer, socket_path):
        snapshot = read(f"docker:{socket_path}", timeout=60)
        over.set()
    assert (len(snapshot.records), snapshot.whole, list(unknown(snapshot))) == (3, True, ["shop-web-1"])
    assert (snapshot.records[stuck]["Namespace"], words(snapshot)["shop-web-1"]) == ("shop", "Unknown")


def test_scan_prints_the_other_pods_and_fails(socket_path):
    engine = RecordedEngine("docker/compose")
    engine.inspections[next(iter(engine.inspections))] = b"", 500
    with web_server(engine, socket_path):
        done = podcourier("scan", f"docker:{socket_path}", check=False)
    assert (done.returncode, done.stdout.count("Running")) == (1, 2)
    assert "cannot be inspected" in done.stderr


@pytest.mark.parametrize("member", range(3))
def test_a_podman_pod_does_not_shrink_when_a_member_cannot_be_inspected_at_the_start(socket_path, member):
    engine = RecordedEngine("podman/pod")
    with web_server(engine, socket_path):
        known = read(f"podman:{socket_path}").records
        engine.inspections[engine.rows[member]["Id"]] = b"", 500
        snapshot = read(f"podman:{socket_path}", known=known)
    [before], [after] = known.values(), snapshot.records.values()
    assert after["Status"]["containerStatuses"] == before["Status"]["containerStatuses"]
    assert (after["Pod"], list(unknown(snapshot))) == (before["Pod"], ["sensors"])


@pytest.mark.parametrize("version", ["v1", "v1alpha2"])
def test_a_container_with_no_status_in_the_cri_is_asked_for_again(socket_path, version):
    [broken] = recording("cri/crash-loop")["cri"]["containers"]
    with cri_server(socket_path, ["running", "crash-loop"], version) as runtime:
        runtime.errors[broken["id"]] = grpc.StatusCode.UNKNOWN
        with watching(f"cri:{socket_path}") as sightings:
            first = sightings.until(lambda now: now.records)
            assert (words(first)["running-edge-1"], first.whole, first.error) == ("Running", True, None)
            why = f"the runtime gives no status for app ({broken['id'][:12]}). See its log"
            assert unknown(first) == {"crash-loop-edge-1": why}
            runtime.errors.clear()
            assert (
                words(sightings.until(lambda now: not unknown(now)))["crash-loop-edge-1"]
                == "CrashLoopBackOff"
            )


def test_a_kubelet_speaks_for_a_pod_that_the_cri_does_not(socket_path, tmp_path):
    kubelet = save(tmp_path / "kubelet", recording("cri/crash-loop")["kubelet"])
    with cri_server(socket_path, ["crash-loop"]) as runtime:
        runtime.errors.update(dict.fromkeys(runtime.containers, grpc.StatusCode.UNKNOWN))
        snapshot = read(f"cri:{socket_path}", kubelet)
    assert (words(snapshot), unknown(snapshot)) == ({"crash-loop-edge-1": "CrashLoopBackOff"}, {})


def test_statuses_that_hang_hide_no_other_pod(socket_path):
    with cri_server(socket_path, ["crash-loop", "oom-killed", "running"]) as runtime:
        runtime.hung.update(list(runtime.containers)[:-1])
        with watching(f"cri:{socket_path}", timeout=1) as sightings:
            during = sightings.until(
                lambda now: words(now).get("running-edge-1") == "Running" and not now.error
            )
            assert sorted(unknown(during)) == ["crash-loop-edge-1", "oom-killed-edge-1"]
            runtime.hung.clear()
            assert len(sightings.until(lambda now: not unknown(now)).records) == 3
