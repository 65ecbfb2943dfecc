"""The API server's errors, and what to do after each."""

import enum
from typing import NamedTuple

from podcourier.cloud.forward.plan.sites import ForwardState
from podcourier.cloud.forward.plan.steps import Write
from podcourier.cloud.forward.plan.summaries import ApiPod
from podcourier.errors import PodcourierError
from podcourier_schemas.kubernetes import Json


class ApiError(PodcourierError):
    """`code` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, text: str, code: int = 0, details: Json | None = None, retry_after: float = 0) -> None:
        super().__init__(text)
        self.code, self.details, self.retry_after = code, details or {}, retry_after

    @property
    def is_transient(self) -> bool:
        return self.code in (0, 401, 408, 429) or self.code >= 500

    @property
    def is_stale(self) -> bool:
        """The object is gone, or fails the write's precondition."""
        return self.code in (404, 409) or self.has_cause(field="metadata.uid")

    def has_cause(self, **fields: str) -> bool:
        return any(fields.items() <= cause.items() for cause in self.details.get("causes") or ())


class WatchCut(ApiError):
    """The server had begun to answer a watch when its connection broke."""


class Recovery(enum.Enum):
    FAIL = enum.auto()
    CREATE_NAMESPACE = enum.auto()
    REPLACE_MIRROR = enum.auto()
    DROP_FROM_CACHE = enum.auto()
    PLAN_AGAIN = enum.auto()


def _is_outdated(error: ApiError, cached: ApiPod | None) -> bool:
    """A real pod's patch names the cached version. The watch has yet to deliver a newer one."""
    return error.code == 409 and cached is not None and not cached.is_mirror


def pod_recovery(write: Write, error: ApiError, before: ApiPod | None, after: ApiPod | None) -> Recovery:
    """`before` and `after` are the cached pod when the write was sent, and when it failed."""
    if write.method == "POST":
        lacks_namespace = error.code == 404 and error.details.get("kind") == "namespaces"
        return Recovery.CREATE_NAMESPACE if lacks_namespace else Recovery.FAIL
    if error.is_stale:
        if after is not before:
            return Recovery.PLAN_AGAIN
        if (write.method, error.code) != ("PATCH", 409):
            return Recovery.DROP_FROM_CACHE
        return Recovery.FAIL if _is_outdated(error, before) else Recovery.PLAN_AGAIN
    # Under some restart policies a terminated container may not run again. So replace the mirror.
    is_final = error.has_cause(reason="FieldValueForbidden") and "may not be transitioned" in str(error)
    is_mirror_patch = before is not None and before.is_mirror and "status" in write.body
    return Recovery.REPLACE_MIRROR if is_final and is_mirror_patch else Recovery.FAIL


class PodRetry(NamedTuple):
    state: ForwardState  # The pod's forward_state until the retry.
    first_s: float
    cap_s: float
    namespace_terminating: bool = False


def pod_retry(error: ApiError, cached: ApiPod | None = None) -> PodRetry:
    if error.has_cause(reason="NamespaceTerminating"):
        return PodRetry("pending", 0.2, 10, namespace_terminating=True)
    will_pass = error.is_transient or _is_outdated(error, cached)
    return PodRetry("pending", 0.2, 10) if will_pass else PodRetry("blocked", 5, 300)


def node_retry(error: ApiError) -> tuple[float, float]:
    """The first and the longest backoff, in seconds, after a failed write to a Node or a Lease."""
    return 0.2, 10 if error.is_transient or error.is_stale else 60


def is_lasting(failures: int) -> bool:
    """Whether so many failures in a row mean that the forwarder is failing. A busy server causes a few."""
    return failures > 5


def is_worth_reporting(error: ApiError, failures: int) -> bool:
    """A few conflicts are normal: the watch soon delivers the new version."""
    return not error.is_stale or is_lasting(failures)


def creation_problem(name: str, error: ApiError) -> str:
    if error.code != 409:
        return f"Cannot create the Node {name}: {error}"
    return (
        f"The Node {name} exists without the label podcourier/edge=true, so it is left alone. "
        "Rename the site, or label the Node if it is the site's."
    )
