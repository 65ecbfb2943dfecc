"""The headline and the details of one incident, or of several that are alike. Nothing here is escaped yet."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from podcourier.cloud.notify.message import Incident
from podcourier.cloud.notify.text.escaping import one_line
from podcourier.cloud.process.stats import is_warning
from podcourier.cloud.store.schema.incident_tables import SITE_FORGOTTEN
from podcourier.text.terminal import counted, some_of
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.times import EPOCH, parse_time

_NAME_LENGTH = 63
_LOG_LINE_LENGTH = 200
_MOST_LABELS = 4
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


class Detail(NamedTuple):
    """How much a draft says."""

    log_lines: int
    cause_length: int
    names: int


class _Verbs(NamedTuple):
    one: str
    many: str
    one_ended: str
    many_ended: str


def _state(word: str) -> _Verbs:
    return _Verbs(f"is {word}", f"are {word}", f"was {word}", f"were {word}")


# The most urgent kind is first.
VERBS = {
    "cloud": _state("failing"),
    "node-offline": _state("offline"),
    "workload-down": _state("down"),
    "crash-loop": _Verbs("keeps crashing", "keep crashing", "kept crashing", "kept crashing"),
    "workload-missing": _state("missing"),
    "node-failing": _Verbs("needs attention", "need attention", "needed attention", "needed attention"),
    "crash": _Verbs(*["crashed"] * 4),  # Not a kind of incident: see crashes.py.
}


def is_return(incident: Incident) -> bool:
    is_ended_outage = incident["kind"] == "node-offline" and incident["ended_at"] is not None
    return is_ended_outage and incident["cause"] != SITE_FORGOTTEN


def time_of(incident: Incident, key: str) -> datetime:
    return parse_time(incident[key]) or EPOCH


def duration(seconds: float) -> str:
    """In its largest unit, and above an hour in the next one too."""
    left = max(round(seconds), 1)
    at = next(at for at, (_, size) in enumerate(_UNITS) if left >= size)
    unit, size = _UNITS[at]
    if size > 60 and (rest := left % size // _UNITS[at + 1][1]):
        return f"{left // size} {unit} {rest} {_UNITS[at + 1][0]}"
    return f"{left // size} {unit}"


def _moment(at: datetime, now: datetime) -> str:
    year = "" if at.year == now.year else f" {at.year}"
    return f"{at.day} {at:%b}{year} {at:%H:%M}"


def _distinct(values: Iterable[str]) -> list[str]:
    """Sorted as people count: shop-9 is before shop-10."""
    return sorted(set(values), key=lambda value: (re.sub(r"\d+", lambda run: run[0].zfill(20), value), value))


def sites_of(alike: Sequence[Incident]) -> list[str]:
    return _distinct(one_line(each["node"], _NAME_LENGTH) for each in alike if each["node"])


def _workloads(alike: Sequence[Incident]) -> list[str]:
    """Across sites, workloads of one name are the same whatever their namespaces."""
    with_namespace = len(sites_of(alike)) == 1
    return _distinct(
        one_line(f"{each['namespace']}/{each['workload']}", _NAME_LENGTH)
        if with_namespace and each["namespace"] not in (None, DEFAULT_NAMESPACE)
        else one_line(each["workload"], _NAME_LENGTH)
        for each in alike
        if each["workload"]
    )


def _one_or_count(names: Sequence[str], noun: str) -> str:
    return names[0] if len(names) == 1 else counted(len(names), noun)


def _lasted(alike: Sequence[Incident]) -> str:
    spans = [(time_of(each, "ended_at") - time_of(each, "started_at")).total_seconds() for each in alike]
    longest = duration(max(spans))
    return longest if duration(min(spans)) == longest else f"up to {longest}"


def headline(alike: Sequence[Incident], with_site: bool = True) -> str:
    """They are of one kind, and all open or all ended."""
    kind, ended = alike[0]["kind"], alike[0]["ended_at"] is not None
    sites, workloads = sites_of(alike), _workloads(alike)
    where = ""
    if kind == "cloud":
        subjects = [f"podcourier's {part}" for part in workloads] or ["podcourier"]
        subject = subjects[0] if len(subjects) == 1 else f"{len(subjects)} parts of podcourier"
    elif kind.startswith("node-"):
        subjects, subject = sites, _one_or_count(sites, "site")
    else:
        subjects, subject = workloads, _one_or_count(workloads, "workload")
        where = f" at {_one_or_count(sites, 'site')}" if with_site else ""
    are_warnings = kind == "cloud" and all(is_warning(each["workload"]) for each in alike)
    verbs, one = VERBS["node-failing" if are_warnings else kind], len(subjects) == 1
    if not ended:
        return f"{subject} {verbs.one if one else verbs.many}{where}"
    if kind == "crash":
        return f"{subject} {verbs.one_ended}{where}"
    if is_return(alike[0]):
        return f"{subject} {'is' if one else 'are'} back after {_lasted(alike)}"
    return f"{subject} {verbs.one_ended if one else verbs.many_ended}{where} for {_lasted(alike)}"


def _when(alike: Sequence[Incident], now: datetime) -> str:
    start = min(time_of(each, "started_at") for each in alike)
    if alike[0]["ended_at"] is None:
        return f"Since: {_moment(start, now)} UTC ({duration((now - start).total_seconds())} ago)"
    end = max(time_of(each, "ended_at") for each in alike)
    until = f"{end:%H:%M}" if end.date() == start.date() else _moment(end, now)
    is_one_minute = _moment(start, now) == _moment(end, now)
    return f"When: {_moment(start, now)}{'' if is_one_minute else f' to {until}'} UTC"


def _causes(alike: Sequence[Incident], most: int) -> list[str]:
    causes = Counter(one_line(each["cause"], most) for each in alike if each["cause"]).most_common(2)
    if causes and causes[0][1] in (1, len(alike)):
        return [f"{'Cause' if causes[0][1] == len(alike) else 'One cause'}: {causes[0][0]}"]
    return [f"Cause ({count:,} of {len(alike):,}): {cause}" for cause, count in causes]


def _labels(alike: Sequence[Incident]) -> list[str]:
    """The labels that the sites share, and a count by the label that splits them into the fewest groups."""
    sites = list({each["node"]: each["labels"] or {} for each in alike if each["node"]}.values())
    counts = {
        key: Counter(one_line(labels.get(key, "(none)"), _NAME_LENGTH) for labels in sites)
        for key in sorted({key for labels in sites for key in labels})
    }
    shared = [f"{key}={next(iter(values))}" for key, values in counts.items() if len(values) == 1]
    lines = [f"Labels: {some_of(shared, _MOST_LABELS)}"] if shared else []
    if splitting := [key for key, values in counts.items() if 1 < len(values) <= len(sites) / 2]:
        key = min(splitting, key=lambda key: (counts[key]["(none)"] > len(sites) / 2, len(counts[key])))
        groups = [f"{value} {count:,}" for value, count in counts[key].most_common()]
        lines.append(f"By {key}: {some_of(groups, 6)}")
    return lines


def _last_lines(alike: Sequence[Incident], most: int) -> list[str]:
    logged = next((each for each in alike if each["log"]), None)
    if not logged or not most:
        return []
    lines = [line for each in logged["log"].splitlines() if (line := one_line(each, _LOG_LINE_LENGTH))]
    whose = f" of {_workloads([logged])[0]}" if len(_workloads(alike)) > 1 else ""
    where = f" at {sites_of([logged])[0]}" if len(sites_of(alike)) > 1 else ""
    return [f"Last lines{whose}{where}:", *(f"│ {line}" for line in lines[-most:])] if lines else []


def details(alike: Sequence[Incident], now: datetime, detail: Detail, with_site: bool = True) -> list[str]:
    lists = {"Parts" if alike[0]["kind"] == "cloud" else "Workloads": _workloads(alike)}
    lists["Sites"] = sites_of(alike)
    last_crash = alike[0].get("last_crash") if len(alike) == 1 else None
    crashes = sum(each.get("crashes_total", 0) for each in alike if each["kind"] == "node-offline")
    return [
        *_causes(alike, detail.cause_length),
        *([f"Last crash: {one_line(last_crash, detail.cause_length)}"] if last_crash else []),
        _when(alike, now),
        *([f"Crashes while offline: {crashes:,}"] if crashes > 1 else []),
        *(_labels(alike) if with_site else []),
        *(f"{noun}: {some_of(names, detail.names)}" for noun, names in lists.items() if len(names) > 1),
        *_last_lines(alike, detail.log_lines),
    ]
