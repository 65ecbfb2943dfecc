"""kubectl's label selectors, as SQL conditions."""

import re
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Text, and_, case, cast, func, literal, or_, true
from sqlalchemy.dialects.postgresql import JSONB

from podcourier.cloud.store.views import PerDialect
from podcourier.errors import UsageError

# This allows more than Kubernetes does, because Docker's labels can be selected too.
_CHARACTER = r'[^\s=!<>(),"\\]'
_INTEGER = "[-+]?[0-9]{1,18}"
_REQUIREMENT = re.compile(
    rf"""\s*(?:
        !\s*(?P<absent>{_CHARACTER}+)
        | (?P<key>{_CHARACTER}+) (?:
            \s*(?P<equality>==?|!=)\s*(?P<value>{_CHARACTER}*)
            | \s*(?P<order>[<>])\s*(?P<number>{_INTEGER})
            | \s+(?P<membership>in|notin)\s*\((?P<values>[^=!<>()"\\]*)\)
        )?
    )\s*(?:,(?=.)|\Z)""",
    re.VERBOSE,
)


def _label(labels: ColumnElement[Any], key: str) -> ColumnElement[str]:
    for_postgres = cast(labels, JSONB).op("->>")(literal(key, Text))
    return PerDialect(func.json_extract(labels, f'$."{key}"'), for_postgres)


def _condition(labels: ColumnElement[Any], requirement: re.Match[str]) -> ColumnElement[bool]:
    label = _label(labels, requirement["absent"] or requirement["key"])
    if requirement["absent"]:
        return label.is_(None)
    if requirement["order"]:
        number = case((label.regexp_match(f"^{_INTEGER}$"), cast(label, BigInteger)))
        bound = int(requirement["number"])
        return number > bound if requirement["order"] == ">" else number < bound
    if requirement["equality"]:
        values = [requirement["value"]]
    elif requirement["membership"]:
        values = [value.strip() for value in requirement["values"].split(",")]
    else:
        return label.is_not(None)
    if requirement["equality"] == "!=" or requirement["membership"] == "notin":
        return or_(label.is_(None), label.not_in(values))  # As in kubectl, a pod without the label matches.
    return label.in_(values)


def label_filter(selector: str, labels: ColumnElement[Any]) -> ColumnElement[bool]:
    """An empty selector matches every pod. An invalid one raises UsageError."""
    text = " ".join(selector.split())
    conditions = []
    position = 0
    while position < len(text):
        requirement = _REQUIREMENT.match(text, position)
        if requirement is None or not text.isprintable():
            raise UsageError(
                f"Cannot read the label selector at {text[position:][:80]!r}. "
                "Write it like app=pos,tier!=db or 'env in (a,b),!canary'."
            )
        conditions.append(_condition(labels, requirement))
        position = requirement.end()
    return and_(true(), *conditions)
