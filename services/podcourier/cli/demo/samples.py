"""The made-up shops. Each answers as a kubelet would, so its agent reads pods and logs as it does anywhere."""

import json
import uuid
from datetime import UTC, datetime, timedelta

from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import format_time

TILL = "till-0"
# In the order in which they lose their links.
REGIONS = {
    "sample-oslo": "north",
    "sample-lisbon": "south",
    "sample-madrid": "south",
    "sample-bergen": "north",
}
RULES = 'expect:\n  - {workload: till, nodes: "kind=shop", min: 1}\n'
IMAGES = {TILL: "sample/till:2.0", "stock-0": "sample/stock:7", "signage-0": "sample/signage:3"}
_MISTYPED_IMAGE = "sample/signage:3x"
_OTHER_IMAGES = {"sample-lisbon": {TILL: "sample/till:1.9", "signage-0": _MISTYPED_IMAGE}}
_LAST_LINES = ("INFO loading 48,210 prices into the cache", "WARN the cache uses 498 of 512 MiB")


def _now() -> str:
    return format_time(datetime.now(UTC))


def _new_container_id() -> str:
    return f"sample://{uuid.uuid4().hex}"


def _pod(name: str, image: str, created_at: str) -> Json:
    app = name.removesuffix("-0")
    runs = image != _MISTYPED_IMAGE
    container: Json = {"name": app, "image": image, "ready": runs, "restartCount": 0}
    if runs:
        container |= {"containerID": _new_container_id(), "state": {"running": {"startedAt": created_at}}}
    else:
        container["state"] = {
            "waiting": {"reason": "ImagePullBackOff", "message": f"There is no image {image}"}
        }
    return {
        "metadata": {
            "name": name,
            "namespace": "shop",
            "uid": str(uuid.uuid4()),
            "labels": {"app": app, "podcourier/sample": "true"},
            "creationTimestamp": created_at,
            "ownerReferences": [{"kind": "StatefulSet", "name": app}],
        },
        "spec": {"containers": [{"name": app, "image": image}]},
        "status": {
            "phase": "Running" if runs else "Pending",
            "conditions": [{"type": "Ready", "status": str(runs), "lastTransitionTime": created_at}],
            "containerStatuses": [container],
        },
    }


class SampleSite:
    """One thread changes it while others call `answer`, which reads only what a finished change has published."""

    def __init__(self, node: str) -> None:
        self._images = IMAGES | _OTHER_IMAGES.get(node, {})
        created_at = format_time(datetime.now(UTC) - timedelta(days=3))
        self._pods = {name: _pod(name, image, created_at) for name, image in self._images.items()}
        self._log = b""
        self._publish()

    def answer(self, path: str, _: bytes) -> bytes | None:
        if path == "/pods":
            return self._pod_list
        return self._log if path.startswith(f"/containerLogs/shop/{TILL}/") else None

    def remove_till(self) -> None:
        del self._pods[TILL]
        self._publish()

    def add_till(self) -> None:
        self._pods[TILL] = _pod(TILL, self._images[TILL], _now())
        self._publish()

    def crash(self) -> None:
        self._log = "".join(f"{_now()} {line}\n" for line in _LAST_LINES).encode()
        run = self._till["state"]["running"] | {
            "containerID": self._till["containerID"],
            "finishedAt": _now(),
        }
        self._enter({"terminated": run | {"exitCode": 137, "reason": "OOMKilled"}})

    def back_off(self) -> None:
        self._till["lastState"] = self._till["state"]
        self._enter({"waiting": {"reason": "CrashLoopBackOff", "message": "Waiting before the next restart"}})

    def restart(self) -> None:
        self._till.update(restartCount=self._till["restartCount"] + 1, containerID=_new_container_id())
        self._enter({"running": {"startedAt": _now()}})

    @property
    def _till(self) -> Json:
        container: Json = self._pods[TILL]["status"]["containerStatuses"][0]
        return container

    def _enter(self, state: Json) -> None:
        ready = "running" in state
        self._till.update(state=state, ready=ready)
        condition = self._pods[TILL]["status"]["conditions"][0]
        if condition["status"] != str(ready):
            condition |= {"status": str(ready), "lastTransitionTime": _now()}
        self._publish()

    def _publish(self) -> None:
        self._pod_list = json.dumps({"kind": "PodList", "items": list(self._pods.values())}).encode()
