"""Pods as a real kubelet reported them (tests/recordings), each with its own names, ids and times.

A pod at version 0 runs. Each further version is one change: it exits, backs off, runs again, and so on.
"""

import hashlib
import re
import time
import uuid
from collections.abc import Iterable
from functools import cache, lru_cache

import orjson

from podcourier.edge.pods.seen_pod import seen_pod
from podcourier_schemas.kubernetes import Json
from tests.support.programs import ROOT

_STEADY = ("running", "readiness-passing", "sidecar-running", "qos-guaranteed", "running", "restarted-once")
_CYCLE = ("exit-1-always", "crash-loop", "restarted-once")
CHANGES_PER_CRASH = len(_CYCLE)
_SERVICES = ("pos", "scale", "printer", "camera", "stock", "loyalty", "gateway", "cache", "signage", "sync")
_NAMESPACES = ("retail", "vision", "platform")
_HASH_LETTERS = bytes(b"bcdfghjklmnpqrstvwxz2456789"[byte % 27] for byte in range(256))
_RESTARTS = 987_654  # A template's placeholder for the restart count, which must be a JSON number.
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
_CONTAINER_ID = re.compile(r"(?<=containerd://)[0-9a-f]{64}")
_STARTED = int(time.time()) - 6 * 3600


def _recorded(scenario: str) -> Json:
    return orjson.loads((ROOT / "tests/recordings/cri" / f"{scenario}.json").read_bytes())["kubelet"]


def _with_placeholders(value: Json, time_field: str, id_fields: list[str]) -> Json:
    text = TIME.sub(time_field, orjson.dumps(value).decode())
    text = _CONTAINER_ID.sub(lambda _: id_fields.pop(0) if len(id_fields) > 1 else id_fields[0], text)
    text = text.replace("localhost/busybox:lab", "%(image)s")
    return orjson.loads(re.sub("sha256:[0-9a-f]{64}", "%(image_id)s", text))


def _template_pod(steady: str, stage: str | None) -> Json:
    pod = _with_placeholders(_recorded(steady), "%(created)s", ["%(other_id)s", "%(run_id)s"])
    pod["metadata"] = {
        **{key: f"%({key})s" for key in ("name", "namespace", "uid")},
        "creationTimestamp": "%(created)s",
        "labels": {"app.kubernetes.io/name": "%(workload)s", "pod-template-hash": "%(hash)s"},
        "ownerReferences": [{"kind": "ReplicaSet", "name": "%(workload)s-%(hash)s"}],
    }
    pod["spec"]["nodeName"] = "%(node)s"
    status = pod["status"]
    status |= {"hostIP": "%(host_ip)s", "hostIPs": [{"ip": "%(host_ip)s"}]}
    status |= {"podIP": "%(pod_ip)s", "podIPs": [{"ip": "%(pod_ip)s"}]}
    if stage:
        crashing = _with_placeholders(_recorded(stage)["status"], "%(now)s", ["%(last_id)s", "%(run_id)s"])
        container = crashing["containerStatuses"][0] | {"restartCount": _RESTARTS}
        if waiting := container["state"].get("waiting"):
            waiting["message"] = re.sub("pod=.*", "pod=%(name)s_%(namespace)s(%(uid)s)", waiting["message"])
        status["containerStatuses"] = [container]
        flipped = {each["type"]: each for each in crashing["conditions"] if each["type"].endswith("Ready")}
        status["conditions"] = [flipped.get(each["type"], each) for each in status["conditions"]]
    return pod


@cache
def _template(steady: str, stage: str | None, as_record: bool) -> str:
    value = _template_pod(steady, stage)
    if as_record:
        seen = seen_pod(value)
        value = {"UID": seen.uid, "Name": seen.name, "Namespace": seen.namespace}
        value |= {"Status": seen.status, "Pod": seen.pod}
    return orjson.dumps(value).decode().replace(str(_RESTARTS), "%(restarts)d")


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


@lru_cache(maxsize=4096)
def _time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def workload(index: int) -> str:
    """Every node runs the same workloads, one pod of each."""
    round_number, service = divmod(index, len(_SERVICES))
    return _SERVICES[service] + (f"-{round_number}" if round_number else "")


@lru_cache(maxsize=256)
def _identity(node: str, index: int) -> Json:
    name, own, host = workload(index), _digest(f"{node}/{index}"), _digest(node)
    template_hash = _digest(name)[:10].translate(_HASH_LETTERS).decode()
    return {
        "node": node,
        "workload": name,
        "hash": template_hash,
        "name": f"{name}-{template_hash}-{own[16:21].translate(_HASH_LETTERS).decode()}",
        "namespace": _NAMESPACES[index % len(_NAMESPACES)],
        "uid": str(uuid.UUID(bytes=own[:16], version=4)),
        "image": f"registry.example.com/shop/{name}:1.{index % 7}.{index % 3}",
        "image_id": f"registry.example.com/shop/{name}@sha256:{_digest(name).hex()}",
        "other_id": _digest(own.hex()).hex(),
        "host_ip": f"10.{host[0]}.{host[1]}.{host[2]}",
        "pod_ip": f"10.42.{index // 250}.{index % 250 + 2}",
        "created": _time(_STARTED - own[21] * 3000 - own[22]),
    }


def _seen_at(index: int, version: int) -> int:
    return _STARTED + version * 47 + index


def _render(node: str, index: int, version: int, second: int, as_record: bool) -> Json:
    identity, run = _identity(node, index), version // CHANGES_PER_CRASH
    stage = _CYCLE[(version - 1) % CHANGES_PER_CRASH] if version else None
    values = identity | {
        "now": _time(second),
        "restarts": run,
        "run_id": _digest(f"{identity['uid']}/{run}").hex(),
        "last_id": _digest(f"{identity['uid']}/{(version - 1) // CHANGES_PER_CRASH}").hex(),
    }
    return orjson.loads(_template(_STEADY[index % len(_STEADY)], stage, as_record) % values)


def manifest(node: str, index: int, version: int = 0) -> Json:
    """The whole Pod, as a source reads it."""
    return _render(node, index, version, _seen_at(index, version), as_record=False)


def record(node: str, index: int, version: int = 0, at: float | None = None) -> Json:
    """The record that an edge would send for that Pod. It changed at `at`, or else some hours ago."""
    at = _seen_at(index, version) + (index * 37 + version * 101) % 1000 / 1000 if at is None else at
    made = _render(node, index, version, int(at), as_record=True)
    made["At"] = round(at * 1000)
    return made


def records(node: str, pods: int, versions: Iterable[int]) -> list[Json]:
    return [record(node, index, version) for version in versions for index in range(pods)]
