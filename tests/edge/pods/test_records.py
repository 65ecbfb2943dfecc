"""What a record holds, whichever source its pod is from."""

import json

import orjson
import pytest

from podcourier_schemas.limits import RECORD_BYTES
from podcourier_schemas.normalize import fingerprint
from tests.edge.sources.samples import CANARY, columns, pod, read, words
from tests.support.samples.files import save


@pytest.fixture
def record_of(tmp_path):
    def read_one(manifest):
        snapshot = read(save(tmp_path / "pod.json", manifest))
        assert snapshot.error is None
        [record] = snapshot.records.values()
        return record

    return read_one


def test_the_pod_is_trimmed_and_the_status_passes_through_less_its_mounts(record_of):
    manifest = pod(futureField={"a": [1]})
    expected_status = json.loads(json.dumps(manifest["status"]))
    manifest["status"]["containerStatuses"][0]["volumeMounts"] = [{"name": CANARY}]
    manifest["metadata"] |= {
        "annotations": {"note": CANARY},
        "deletionTimestamp": "2026-03-02T00:00:00Z",
        "ownerReferences": [{"kind": "Job", "name": "nightly", "uid": "1"}],
    }
    manifest["spec"] |= {
        "nodeName": "till",
        "volumes": [{"name": CANARY}],
        "readinessGates": [{"conditionType": "open"}],
        "initContainers": [{"name": "proxy", "image": "envoy", "restartPolicy": "Always", "args": [CANARY]}],
    }
    assert record_of(manifest) == {
        "UID": "uid-web",
        "Name": "web",
        "Namespace": "shop",
        "Status": expected_status,
        "Pod": {
            "metadata": {
                "labels": {"app": "web"},
                "deletionTimestamp": "2026-03-02T00:00:00Z",
                "ownerReferences": [{"kind": "Job", "name": "nightly"}],
            },
            "spec": {
                "nodeName": "till",
                "readinessGates": [{"conditionType": "open"}],
                "initContainers": [{"name": "proxy", "image": "envoy", "restartPolicy": "Always"}],
                "containers": [{"name": "app", "image": "nginx"}],
            },
        },
    }


@pytest.mark.parametrize(
    "epoch", ["1970-01-01T00:00:00Z", "1970-01-01T08:00:00+08:00", "1970-01-01T00:00:00.000Z"]
)
@pytest.mark.parametrize("conditions", [None, [{"type": "Ready", "status": "True"}]])
def test_a_container_that_runs_since_the_epoch_is_restarting(record_of, epoch, conditions):
    manifest = pod(conditions=conditions)
    containers = manifest["status"]["containerStatuses"]
    healthy = containers[0] | {"name": "other"}
    containers[:] = [containers[0] | {"state": {"running": {"startedAt": epoch}}}, healthy]
    status = record_of(manifest)["Status"]
    waiting = {"reason": "CrashLoopBackOff", "message": "Container restarting in container runtime"}
    assert status["containerStatuses"] == [
        containers[0] | {"state": {"waiting": waiting}, "ready": False},
        healthy,
    ]
    assert status["conditions"] == [{"type": "Ready", "status": "False", "reason": "ContainersNotReady"}]


def test_a_pod_with_no_uid_gets_the_same_one_in_every_release(record_of):
    def uid(namespace):
        return record_of({"kind": "Pod", "metadata": {"name": "web", "namespace": namespace}})["UID"]

    assert uid("default") == uid(None) == "c1e4d5fa-da54-54fd-b3f9-152f4d8681fc"
    assert uid("shop") != uid("default")


def test_a_manifest_with_no_status_is_unknown(record_of):
    assert columns(record_of(pod() | {"status": None})) == ("0/1", "Unknown", 0)


def test_init_containers_are_put_in_the_specs_order(record_of):
    done, running = {"terminated": {"exitCode": 0}}, {"running": {}}
    inits = [{"name": "a", "state": running}, {"name": "z", "state": done}]
    manifest = pod(phase="Pending", initContainerStatuses=inits)
    manifest["spec"]["initContainers"] = [{"name": "z"}, {"name": "a"}]
    assert columns(record_of(manifest))[1] == "Init:1/2"


def test_text_that_a_database_refuses_is_replaced(record_of):
    assert record_of(pod(message="a\x00b\ud800"))["Status"]["message"] == "a\ufffdb\ufffd"


@pytest.mark.parametrize("letter", ["x", "é", "\x01", "😀"])
def test_f11_a_long_message_is_shortened_and_a_short_one_kept(record_of, letter):
    manifest = pod(message="short")
    manifest["status"]["containerStatuses"][0]["lastState"] = {"terminated": {"message": letter * 1_000_000}}
    record = record_of(manifest)
    message = record["Status"]["containerStatuses"][0]["lastState"]["terminated"]["message"]
    assert message.startswith(letter * 1000)
    assert message.endswith("[shortened by podcourier]")
    assert record["Status"]["message"] == "short"
    assert len(orjson.dumps(record)) <= RECORD_BYTES - 200


def test_f11_a_status_that_is_large_elsewhere_keeps_its_essentials_and_says_so(record_of):
    record = record_of(pod(vendorDump="x" * 1_000_000))
    assert columns(record) == ("1/1", "Running", 2)
    assert "trimmed this status" in record["Status"]["message"]


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        ({"reason": "x" * 100_000}, "even trimmed, its record is over the limit of 60 KiB"),
        ({"conditions": CANARY}, "Status.conditions: Input should be a valid list"),
        ({"deep": nested(40)}, "the record is nested deeper than the limit of 32"),
        ({"deep": nested(400)}, "the record is nested deeper than the limit of 32"),
    ],
)
def test_f11_a_pod_that_is_set_aside_keeps_its_last_record_and_hides_nothing(tmp_path, status, cause):
    before = read(save(tmp_path / "pods", [pod("bad"), pod("good"), pod("gone")]))
    after = read(save(tmp_path / "pods", [pod("bad", **status), pod("good", "Failed")]), known=before.records)
    assert after.error == f"pod shop/bad is set aside: {cause}"
    assert words(after) == {"bad": "Running", "good": "Failed"}


def test_what_is_no_pod_hides_nothing_and_removes_nothing(tmp_path):
    text = "\n".join(map(json.dumps, [pod("good"), {"kind": "Pod", "metadata": {}}]))
    snapshot = read(save(tmp_path / "pods", text), known={"old": {"UID": "old"}})
    assert set(snapshot.records) == {"uid-good", "old"}
    assert "line 2 is left out: it has no metadata.name" in snapshot.error


def test_a_time_in_another_spelling_keeps_its_fraction(record_of):
    spellings = "2026-01-01T00:00:00.5Z", "2026-01-01 01:00:00.500000+01:00"
    assert len({fingerprint(record_of(pod(startTime=time))) for time in spellings}) == 1


def test_a_generation_in_quotes_is_a_number(tmp_path):
    quoted = pod("web", observedGeneration="2", conditions=[{"type": "Ready", "observedGeneration": "2"}])
    [record] = read(save(tmp_path / "pod.json", quoted)).records.values()
    status = record["Status"]
    assert (status["observedGeneration"], status["conditions"][0]["observedGeneration"]) == (2, 2)
