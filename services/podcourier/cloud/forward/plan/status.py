"""Normalizes a pod's status as the API server does.

The server rounds times, rewrites quantities, and drops empty and unknown fields. A site's status and
the server's both pass through `normalize`, so they are equal exactly when there is nothing to write.
Fields that derive from the spec or that the server sets are left out: `qosClass`, claims, generations.
"""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

from podcourier_schemas.kubernetes import STATUS_LISTS, Json
from podcourier_schemas.times import format_time, parse_time

# Takes any JSON value, and returns None for one that the server would drop or could not decode.
_Normalizer = Callable[[Any], Any]

_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DECIMAL = ("n", "u", "m", "", "k", "M", "G", "T", "P", "E")
_QUANTITY = re.compile(r"\+?([0-9]{1,19}(?:\.[0-9]{0,19})?|\.[0-9]{1,19})([eE][-+]?[0-9]{1,2})?([A-Za-z]*)")
_GO_ZERO_TIME = "0001-01-01T00:00:00Z"


def _scalar(kind: type, omit_empty: bool) -> _Normalizer:
    """`omit_empty` is Go's `omitempty`: the server drops "", 0 and false."""
    return lambda value: value if type(value) is kind and (value or not omit_empty) else None


_text, _count, _true = (_scalar(kind, omit_empty=True) for kind in (str, int, bool))
_number, _flag = (_scalar(kind, omit_empty=False) for kind in (int, bool))


@lru_cache(maxsize=4096)
def _to_the_second(text: str) -> str | None:
    instant = parse_time(text)
    return None if instant is None or (rounded := format_time(instant)) == _GO_ZERO_TIME else rounded


def _time(value: Any) -> str | None:
    return _to_the_second(value) if type(value) is str else None


@lru_cache(maxsize=1024)
def _canonical_quantity(text: str) -> str | None:
    """Rounded up to a thousandth, with the largest suffix that leaves a whole number."""
    match = _QUANTITY.fullmatch(text)
    if match is None or match[3] not in _BINARY + _DECIMAL:
        return None
    suffix = match[3]
    is_binary = suffix.endswith("i")
    unit = 1024 ** _BINARY.index(suffix) if is_binary else Fraction(1000) ** (_DECIMAL.index(suffix) - 3)
    amount = math.ceil(Fraction(match[1] + (match[2] or "")) * unit * 1000)
    if not 0 < amount < 2**63 * 1000:
        return None if amount else "0"
    base, suffixes = 1000, list(_DECIMAL[2:])
    if is_binary and amount % 1_024_000 == 0:
        amount, base, suffixes = amount // 1000, 1024, list(_BINARY)
    while amount % base == 0:
        amount //= base
        suffixes.pop(0)
    return f"{amount}{suffixes[0]}"


def _quantities(value: Any) -> Json | None:
    if type(value) is not dict:
        return None
    amounts = {name: _canonical_quantity(str(amount)[:64]) for name, amount in value.items()}
    return {name: amount for name, amount in amounts.items() if amount} or None


def _object(*, may_be_empty: bool = False, **fields: _Normalizer) -> _Normalizer:
    def read(value: Any) -> Json | None:
        if type(value) is not dict:
            return None
        kept = {
            name: field
            for name, given in value.items()
            if name in fields and (field := fields[name](given)) is not None
        }
        return kept if kept or may_be_empty else None

    return read


def _list(item: _Normalizer) -> _Normalizer:
    def read(value: Any) -> list[Any] | None:
        if type(value) is not list:
            return None
        return [kept for given in value if (kept := item(given)) is not None] or None

    return read


_STATE = _object(
    waiting=_object(may_be_empty=True, reason=_text, message=_text),
    running=_object(may_be_empty=True, startedAt=_time),
    terminated=_object(
        may_be_empty=True,
        exitCode=_count,
        signal=_count,
        reason=_text,
        message=_text,
        startedAt=_time,
        finishedAt=_time,
        containerID=_text,
    ),
)
_CONTAINER = _object(
    may_be_empty=True,
    name=_text,
    state=_STATE,
    lastState=_STATE,
    ready=_true,
    started=_flag,
    restartCount=_count,
    image=_text,
    imageID=_text,
    containerID=_text,
    stopSignal=_text,
    allocatedResources=_quantities,
    resources=_object(limits=_quantities, requests=_quantities),
    user=_object(linux=_object(uid=_number, gid=_number, supplementalGroups=_list(_number))),
)
_CONDITION = _object(
    type=_text, status=_text, reason=_text, message=_text, lastProbeTime=_time, lastTransitionTime=_time
)
_FIELDS: dict[str, _Normalizer] = {
    **dict.fromkeys(("phase", "reason", "message", "podIP", "hostIP"), _text),
    **dict.fromkeys(("podIPs", "hostIPs"), _list(_object(ip=_text))),
    **dict.fromkeys(STATUS_LISTS, _list(_CONTAINER)),
    "startTime": _time,
    "conditions": _list(_CONDITION),
}


def normalize(status: Json) -> Json:
    """Return a new mapping with every field. An absent one is None, so that a merge patch deletes it."""
    kept = {name: read(status.get(name)) for name, read in _FIELDS.items()}
    kept["phase"] = kept["phase"] or "Unknown"
    for one, many in (("podIP", "podIPs"), ("hostIP", "hostIPs")):
        if kept[many] and not kept[one]:
            kept[one] = kept[many][0]["ip"]
        elif kept[one] and (not kept[many] or kept[many][0]["ip"] != kept[one]):
            kept[many] = [{"ip": kept[one]}]
    return kept


def not_ready(status: Json) -> Json:
    """Set Ready to False, as the node controller does for the pods of an unready Node."""
    conditions = [
        c | {"status": "False"} if c.get("type") == "Ready" else c for c in status["conditions"] or ()
    ]
    return status | {"conditions": conditions or None}
