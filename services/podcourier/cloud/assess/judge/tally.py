"""Lets a step judge a change to a large workload without reading all of its pods.

A workload's *tally* counts the pods that are up, by their images. A step then reads only the pods that changed, the
newest, and the *unsettled* ones: those that are not done, and are not up or are ending. The other pods' counts are
the tally minus those that were read. History and the present share them, so a tally is kept only while the two agree.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter

import orjson

from podcourier.cloud.assess.judge.changes import PresentPod
from podcourier.cloud.assess.judge.workload import Pods
from podcourier.cloud.store.schema.assessor_tables import AssessedWorkloadRow, WorkloadRow

_LARGE = 20  # Fewer pods are quicker to read whole.
_compared = attrgetter("uid", "health", "traits", "images_json")


def tallied(assessed: Sequence[AssessedWorkloadRow], present: Iterable[WorkloadRow]) -> set[str]:
    """The names whose workloads have a tally in each namespace. A step reads workloads by name."""
    keys = {(row.namespace, row.workload) for row in assessed if row.tally_json is not None}
    if not keys:
        return set()
    others = {(row.namespace, row.workload) for row in assessed if not row.gone}
    others.update((row.namespace, row.workload) for row in present)
    return {name for _, name in keys} - {name for _, name in others - keys}


def unread(tally_json: str, read: Pods) -> Counter[str]:
    return Counter(orjson.loads(tally_json)) - read.up_by_images()


def next_tally(pods: Pods, present: Iterable[PresentPod]) -> str | None:
    is_large = len(pods.all) >= (_LARGE if pods.unread is None else 1)
    if not is_large or set(map(_compared, pods.all.values())) != set(map(_compared, present)):
        return None
    return orjson.dumps(pods.up_by_images(), option=orjson.OPT_SORT_KEYS).decode()
