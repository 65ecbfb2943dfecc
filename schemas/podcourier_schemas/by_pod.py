"""A report's key `by_pod`, in which each pod's records stand together.

zlib looks only 32 KiB back, so a record packs well only if its pod's last one is near. An older cloud ignores
the key and sees a heartbeat. So `live` and `node`, which hold only once the records are stored, go inside too.
"""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from podcourier_schemas.kubernetes import Json
from podcourier_schemas.messages import ByPod, describe

_LISTS = ("records", "latest")
_INSIDE = (*_LISTS, "live", "node")


class BadGrouping(ValueError):
    pass


def grouped(report: Json, uid_of: Callable[[Any], str]) -> Json:
    inside = {key: report[key] for key in _INSIDE if key in report}
    pods: dict[str, list[Any]] = {}
    for key in _LISTS:
        for record in inside.get(key, ()):
            pods.setdefault(uid_of(record), []).append(record)
    index_of = {uid: index for index, uid in enumerate(pods)}
    inside |= {key: [index_of[uid_of(record)] for record in inside[key]] for key in _LISTS if key in inside}
    outside = {key: value for key, value in report.items() if key not in inside}
    return outside | {"by_pod": inside | {"pods": list(pods.values())}}


def ungrouped(report: Json) -> Json:
    """The reverse of `grouped`. The records themselves are not checked."""
    try:
        by_pod = ByPod.model_validate(report["by_pod"])
    except ValidationError as error:
        raise BadGrouping(describe(error)) from None
    if beside := [key for key in _INSIDE if report.get(key) is not None]:
        raise BadGrouping(f"{beside[0]} must be inside it, not beside it")
    inside = {key: getattr(by_pod, key) for key in _INSIDE if key in by_pod.model_fields_set}
    # Each record is taken once, so a small message cannot grow into a large one.
    pods = [iter(records) for records in by_pod.pods]
    for key in _LISTS:
        if indexes := inside.get(key):
            try:
                inside[key] = [next(pods[index]) for index in indexes]
            except (IndexError, StopIteration):
                raise BadGrouping(f"{key} names a record that pods does not have") from None
    if any(list(rest) for rest in pods):
        raise BadGrouping("pods has a record that neither records nor latest names")
    return {key: value for key, value in report.items() if key != "by_pod"} | inside
