"""Parses the replies of Docker, an API server and a kubelet, which are always plain UTF-8 JSON."""

import json
from collections.abc import Iterable
from typing import Any

from podcourier.edge.pods.seen_pod import SeenPod, seen_pod
from podcourier.edge.sources.source import (
    OBJECT_VALUES,
    TOO_DEEP,
    TOO_MANY_PODS,
    TOO_MANY_VALUES,
    SourceError,
)
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.records import BadRecord


def parse_reply(body: bytes) -> Any:
    # Tiny values take over 20 times their size once parsed, so count them first.
    if len(body) > OBJECT_VALUES and sum(map(body.count, b",[{")) > OBJECT_VALUES:
        raise SourceError(f"its answer {TOO_MANY_VALUES}")
    try:
        return json.loads(body.decode(errors="replace"), parse_constant=lambda _: None)
    except RecursionError:
        raise SourceError(f"its answer {TOO_DEEP}") from None
    except ValueError:
        raise SourceError("its answer is not valid JSON. Check the address, and its own log") from None


def add_pods(pods: dict[str, SeenPod], manifests: Iterable[Any]) -> tuple[str, ...]:
    """Adds each manifest under its UID. Skips those that are not pods, and returns that as a problem."""
    problems: tuple[str, ...] = ()
    for manifest in manifests:
        try:
            pod = seen_pod(manifest if isinstance(manifest, dict) else {})
            pods[pod.uid] = pod
        except BadRecord as error:
            problems = (f"an item of its list is left out: {error}",)
        if len(pods) > PODS_PER_NODE:
            raise SourceError(TOO_MANY_PODS)
    return problems
