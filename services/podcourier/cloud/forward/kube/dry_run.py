"""--dry-run: reads are real, and writes are printed and applied to local copies."""

import uuid
from typing import Any

import orjson

from podcourier.cloud.forward.kube.client import Api
from podcourier.cloud.forward.plan.failures import ApiError
from podcourier.cloud.forward.plan.names import LEASES
from podcourier.cloud.forward.plan.steps import Write
from podcourier.kubeconfig import ClusterAccess
from podcourier.text.terminal import printable
from podcourier_schemas.kubernetes import Json


def _merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    base = target if isinstance(target, dict) else {}
    merged = base | {key: _merge_patch(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


class DryApi(Api):
    """Answers as the server would, so that each plan finishes and each write is printed once."""

    def __init__(self, access: ClusterAccess) -> None:
        super().__init__(access)
        self._copies: dict[str, bytes] = {}

    async def write(self, write: Write) -> Json:
        path = write.path.removesuffix("/status")
        if write.method == "POST":
            path = f"{path}/{write.body['metadata']['name']}"
            assigned = {"uid": str(uuid.uuid4()), "resourceVersion": "0"}
            result: Json = _merge_patch(write.body, {"metadata": assigned})
            if not path.startswith(LEASES) and await self._from_server(path):
                raise ApiError(f"{path} already exists", 409)
        elif write.method == "PATCH":
            result = _merge_patch(await self._current(path), write.body)
        elif grace := write.body["gracePeriodSeconds"]:
            deleting = {"deletionTimestamp": "9999-01-01T00:00:00Z", "deletionGracePeriodSeconds": grace}
            result = _merge_patch(await self._current(path), {"metadata": deleting})
        else:
            result = {}
        if result:
            result["metadata"]["resourceVersion"] = str(int(result["metadata"]["resourceVersion"]) + 1)
        if not (path.startswith(LEASES) and path in self._copies):  # Print only a Lease's first renewal.
            print(f"would {printable(write.description)}", flush=True)
        self._copies[path] = orjson.dumps(result)
        return result

    async def _from_server(self, path: str) -> Json | None:
        collection, _, name = path.rpartition("/")
        return None if path in self._copies else await self.find(collection, name)

    async def _current(self, path: str) -> Json:
        current: Json = await self._from_server(path) or orjson.loads(self._copies.get(path, b"{}"))
        if not current:
            raise ApiError(f"{path} was not found", 404)
        return current
