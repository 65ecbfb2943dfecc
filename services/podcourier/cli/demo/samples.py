"""The made-up shops. Each is a file of pods, which an agent reads as it would any other."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from podcourier_schemas.kubernetes import Json
from podcourier_schemas.times import format_time

CUT_OFF_SITE = "sample-oslo"
CRASHING_POD = "pos-0"
_MISTYPED_IMAGE = "sample/signage:3x"
_IMAGES = {CRASHING_POD: "sample/pos:2.0", "stock-0": "sample/stock:7", "signage-0": "sample/signage:3"}
# For each site, the image of each pod.
SITES = {
    "sample-berlin": _IMAGES,
    "sample-lisbon": _IMAGES | {CRASHING_POD: "sample/pos:1.9", "signage-0": _MISTYPED_IMAGE},
    CUT_OFF_SITE: _IMAGES,
}


def _now() -> str:
    return format_time(datetime.now(UTC))


class SampleSite:
    def __init__(self, node: str, path: Path) -> None:
        self._node, self._path = node, path
        self._created_at = format_time(datetime.now(UTC) - timedelta(days=3))
        self._pods = {name: self._pod(name, image) for name, image in SITES[node].items()}
        self._container = self._pods[CRASHING_POD]["status"]["containerStatuses"][0]
        self._save()

    def crash(self) -> None:
        self._enter({"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": _now()}})

    def back_off(self) -> None:
        self._container["lastState"] = self._container["state"]
        self._enter({"waiting": {"reason": "CrashLoopBackOff", "message": "Waiting before the next restart"}})

    def restart(self) -> None:
        self._container["restartCount"] += 1
        self._enter({"running": {"startedAt": _now()}})

    def _enter(self, state: Json) -> None:
        ready = "running" in state
        self._container |= {"state": state, "ready": ready}
        condition = self._pods[CRASHING_POD]["status"]["conditions"][0]
        if condition["status"] != str(ready):
            condition |= {"status": str(ready), "lastTransitionTime": _now()}
        self._save()

    def _pod(self, name: str, image: str) -> Json:
        app = name.removesuffix("-0")
        runs = image != _MISTYPED_IMAGE
        not_pulled = {"waiting": {"reason": "ImagePullBackOff", "message": f"There is no image {image}"}}
        state = {"running": {"startedAt": self._created_at}} if runs else not_pulled
        return {
            "kind": "Pod",
            "metadata": {
                "name": name,
                "namespace": "shop",
                "uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{name}.{self._node}")),
                "labels": {"app": app, "podcourier/sample": "true"},
                "creationTimestamp": self._created_at,
                "ownerReferences": [{"kind": "StatefulSet", "name": app}],
            },
            "spec": {"containers": [{"name": app, "image": image}]},
            "status": {
                "phase": "Running" if runs else "Pending",
                "conditions": [
                    {"type": "Ready", "status": str(runs), "lastTransitionTime": self._created_at}
                ],
                "containerStatuses": [
                    {"name": app, "image": image, "ready": runs, "restartCount": 0, "state": state}
                ],
            },
        }

    def _save(self) -> None:
        temporary = self._path.with_suffix(".tmp")
        temporary.write_text(json.dumps(list(self._pods.values()), indent=2))
        temporary.replace(self._path)
