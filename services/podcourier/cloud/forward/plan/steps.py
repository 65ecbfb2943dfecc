"""What a plan returns for its reconciler to carry out. A plan that returns None has nothing to do."""

from typing import Literal, NamedTuple

from podcourier_schemas.kubernetes import Json


class Write(NamedTuple):
    method: Literal["POST", "PATCH", "DELETE"]
    path: str
    body: Json
    description: str  # For --dry-run and the debug log.
    strategic: bool = False  # A strategic merge patch merges lists; a plain one replaces them.
    metadata_only: bool = False  # The answer need not have the object's spec and status.


class Done(NamedTuple):
    """The pod needs no write. Reset its retries, and record that this digest was forwarded."""

    digest: int | None = None  # None: the store has no such pod.
    synced_hash: int | None = None  # A new value for `SitePod.synced_hash`.


class Recheck(NamedTuple):
    after_s: float


def deletion(path: str, uid: str, description: str, grace_s: int = 0) -> Write:
    """The cache may be stale: the UID precondition protects a newer object of the same name."""
    return Write("DELETE", path, {"gracePeriodSeconds": grace_s, "preconditions": {"uid": uid}}, description)
