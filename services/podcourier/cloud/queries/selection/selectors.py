"""kubectl's label selectors, for the labels of pods and of sites.

A selector is parsed once, and then gives either a SQL condition or an answer for one set of labels.
A test keeps the two equal.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Text, and_, case, cast, func, literal, or_, select, true
from sqlalchemy.dialects.postgresql import JSONB

from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema.views import PerDialect, nodes
from podcourier.errors import UsageError
from podcourier.text.regex import repeated

# This allows more than Kubernetes does, because Docker's labels can be selected too.
_WORD = r'[^\s=!<>(),"\\\x00-\x1f\x7f-\x9f\ud800-\udfff]++'
# A label's value is any text: words with spaces between them, or anything in double quotes.
_TEXT = '"' + repeated(r'[^"\\\x00\ud800-\udfff]|\\["\\]') + f'"|{_WORD}' + repeated(rf"[^\S\n]++{_WORD}")
_INTEGER = "[-+]?[0-9]{1,18}"
# Each requirement nests the SQL condition one level deeper, and SQLite allows 1,000 levels.
_MAX_REQUIREMENTS = 200


class _Requirement(NamedTuple):
    key: str
    operator: Literal["exists", "absent", "in", "notin", "<", ">"]
    values: tuple[str, ...] = ()

    def matches(self, label: str | None) -> bool:
        match self.operator:
            case "exists":
                return label is not None
            case "absent":
                return label is None
            case "in":
                return label in self.values
            case "notin":
                return label not in self.values
        if label is None or not re.fullmatch(_INTEGER, label):
            return False
        number, bound = int(label), int(self.values[0])
        return number > bound if self.operator == ">" else number < bound

    def condition(self, label: ColumnElement[str]) -> ColumnElement[bool]:
        match self.operator:
            case "exists":
                return label.is_not(None)
            case "absent":
                return label.is_(None)
            case "in":
                return among(label, self.values)
            case "notin":  # As in kubectl, what lacks the label matches.
                return or_(label.is_(None), ~among(label, self.values))
        number = case((label.regexp_match(rf"^{_INTEGER}\Z"), cast(label, BigInteger)))
        bound = int(self.values[0])
        return number > bound if self.operator == ">" else number < bound


def label_value(labels: ColumnElement[Any], key: str) -> ColumnElement[str]:
    """NULL where the label is absent. `labels` is a JSON object, or its text."""
    for_postgres = cast(labels, JSONB).op("->>")(literal(key, Text))
    return PerDialect(func.json_extract(labels, f'$."{key}"'), for_postgres)


@dataclass(frozen=True)
class Selector:
    """With no requirements, it matches everything."""

    requirements: tuple[_Requirement, ...] = ()
    text: str = field(default="", compare=False)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.matches(labels.get(each.key)) for each in self.requirements)

    def condition(self, labels: ColumnElement[Any]) -> ColumnElement[bool]:
        return and_(true(), *(each.condition(label_value(labels, each.key)) for each in self.requirements))


def _unquoted(value: str) -> str:
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if value.startswith('"') else value


class _Grammar:
    def __init__(self, name: str, examples: str) -> None:
        self._name, self._examples = name, examples
        item = rf"\s*+(?>{_TEXT}|)\s*+"
        self._listed_value = re.compile(rf"\s*+(?>({_TEXT})|)\s*+,")
        self._requirement = re.compile(
            rf"""\s*+(?:
                !\s*+(?P<absent>{_WORD})
                | (?P<key>{_WORD}) (?:
                    \s*+(?P<equality>==?|!=)(?P<value>{item})
                    | \s*+(?P<order>[<>])\s*+(?P<number>{_INTEGER})
                    | \s++(?P<membership>in|notin)\s*+\((?P<values>{item}{repeated("," + item)})\)
                )?
            )\s*+(?:,(?!\Z)|\Z)""",
            re.VERBOSE,
        )

    def parse(self, selector: str) -> Selector:
        text, position = selector.strip(), 0
        requirements: list[_Requirement] = []
        while position < len(text):
            found = self._requirement.match(text, position)
            if found is None:
                rest = text[position:][:80]
                raise UsageError(f"Cannot read the {self._name} at {rest!r}. Write it like {self._examples}.")
            if len(requirements) == _MAX_REQUIREMENTS:
                raise UsageError(f"The {self._name} has over {_MAX_REQUIREMENTS} terms. Use `key in (a,b)`.")
            requirements.append(self._requirement_of(found))
            position = found.end()
        return Selector(tuple(requirements), text)

    def _requirement_of(self, found: re.Match[str]) -> _Requirement:
        if found["absent"]:
            return _Requirement(found["absent"], "absent")
        if found["order"]:
            return _Requirement(found["key"], ">" if found["order"] == ">" else "<", (found["number"],))
        if not (found["equality"] or found["membership"]):
            return _Requirement(found["key"], "exists")
        values = self._listed_value.findall(f"{found['value'] or found['values'] or ''},")
        is_negated = found["equality"] == "!=" or found["membership"] == "notin"
        return _Requirement(found["key"], "notin" if is_negated else "in", tuple(map(_unquoted, values)))


_OF_PODS = _Grammar("label selector", "app=pos,tier!=db or 'env in (a,b),!canary'")
_OF_SITES = _Grammar("site selector", """kind=shop,!pilot or region in (north,"Oslo (east)")""")


@lru_cache(maxsize=256)
def site_selector(text: str) -> Selector:
    """An invalid one raises UsageError."""
    return _OF_SITES.parse(text)


def of_sites(selector: str, node: ColumnElement[str]) -> ColumnElement[bool]:
    """Whether `node` names a site whose labels match."""
    sites = nodes.alias()
    return node.in_(select(sites.c.node).where(site_selector(selector).condition(sites.c.labels)))


def pod_selector(text: str) -> Selector:
    """An invalid one raises UsageError."""
    return _OF_PODS.parse(text)


def label_filter(selector: str, labels: ColumnElement[Any]) -> ColumnElement[bool]:
    """An empty selector matches every pod. An invalid one raises UsageError."""
    return pod_selector(selector).condition(labels)
