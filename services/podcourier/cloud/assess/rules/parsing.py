"""From the text of a rules file to `Rules`, or to the line that is wrong and how to mend it."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from zoneinfo import available_timezones

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from podcourier.cloud.assess.rules.closings import Closing
from podcourier.cloud.assess.rules.located_yaml import BadLine, LocatedYaml, Place
from podcourier.cloud.assess.rules.model import Rules, WorkloadRule
from podcourier.cloud.queries.selection.selectors import Selector, site_selector
from podcourier.errors import UsageError
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.names import NAME_RULE
from podcourier_schemas.rules import ClosedRule, ExpectRule, IgnoreRule, RulesDocument

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SECTIONS: dict[str | int, type[BaseModel]] = {
    "expect": ExpectRule,
    "ignore": IgnoreRule,
    "closed": ClosedRule,
}
# What each key takes.
_WANTED = {
    "expect": "a list of rules, each like `- {workload: till}`",
    "ignore": 'a list of rules, each like `- {workload: "debug-*"}`',
    "closed": "a list of rules, each like `- {days: [sun]}`",
    "nodes": """a selector of sites' labels in quotes, like "kind=shop,region=north\"""",
    "workload": f"one name of {NAME_RULE}",
    "namespace": f"one name of {NAME_RULE}",
    "min": f"a whole number from 1 to {PODS_PER_NODE:,}",
    "time_zone": "an IANA time zone, like Europe/Oslo",
    "days": f"a list of days, from [{', '.join(_WEEKDAYS)}]",
    "from": 'a time from "00:00" to "23:59"',
    "to": 'a time from "00:00" to "24:00"',
}
_time_zones = cache(available_timezones)


def _suggestion(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""


def _problem(error: ErrorDetails) -> str:
    keys = [key[:80] for key in error["loc"] if isinstance(key, str)]
    if not keys:
        return "the file must start with `expect:`, `ignore:` or `closed:`."
    if keys == ["notify"]:
        return "this release sends no notifications. Remove `notify:`, and alert on the cloud's metrics."
    if error["type"] == "extra_forbidden":
        model = _SECTIONS[keys[0]] if len(keys) > 1 else RulesDocument
        known = [field.alias or name for name, field in model.model_fields.items()]
        if len(keys) > 1 and error["input"] is None and keys[-1] not in known:
            hint = " Put a space after each colon, and text with a comma in quotes."
        else:
            hint = _suggestion(keys[-1], known)
        return f"there is no key {keys[-1]!r} here, only {', '.join(known)}.{hint}"
    given = error["input"]
    found = (
        f"cannot be {given[:80]!r}"
        if isinstance(given, str)
        else "has the wrong form"
        if given
        else "is empty"
    )
    return f"`{keys[-1]}` {found}. Give {_WANTED[keys[-1]]}."


def _minutes(time: str) -> int:
    hours, minutes = map(int, time.split(":"))
    return hours * 60 + minutes


class _Parser:
    def __init__(self, text: str) -> None:
        self._yaml = LocatedYaml(text)

    def rules(self) -> Rules:
        try:
            document = RulesDocument.model_validate({} if self._yaml.value is None else self._yaml.value)
        except ValidationError as refusal:
            first = min(refusal.errors(include_url=False), key=lambda error: self._yaml.line(error["loc"]))
            raise BadLine(self._yaml.line(first["loc"]), _problem(first)) from None
        return Rules(
            tuple(self._workloads(rule, ("expect", at)) for at, rule in enumerate(document.expect or ())),
            tuple(self._workloads(rule, ("ignore", at)) for at, rule in enumerate(document.ignore or ())),
            tuple(self._closing(rule, ("closed", at)) for at, rule in enumerate(document.closed or ())),
        )

    def _selector(self, text: str, place: Place) -> Selector:
        try:
            return site_selector(text)
        except UsageError as error:
            raise BadLine(self._yaml.line((*place, "nodes")), str(error)) from None

    def _workloads(self, rule: IgnoreRule, place: Place) -> tuple[Selector, WorkloadRule]:
        least = rule.min if isinstance(rule, ExpectRule) else 0
        return self._selector(rule.nodes, place), WorkloadRule(rule.namespace, rule.workload, least)

    def _closing(self, rule: ClosedRule, place: Place) -> tuple[Selector, Closing]:
        if rule.time_zone not in _time_zones():
            name = rule.time_zone[:80]
            problem = f"there is no time zone {name!r}. Give {_WANTED['time_zone']}."
            raise BadLine(self._yaml.line((*place, "time_zone")), problem + _suggestion(name, _time_zones()))
        weekdays = tuple(sorted({_WEEKDAYS.index(day[:3].lower()) for day in rule.days}))
        closing = Closing(rule.time_zone, weekdays, _minutes(rule.from_), _minutes(rule.to))
        return self._selector(rule.nodes, place), closing


def parse_rules(text: str, name: str = "The rules") -> Rules:
    """Bad rules raise UsageError, which starts with `name`."""
    try:
        return _Parser(text).rules()
    except BadLine as error:
        raise UsageError(f"{name}, {error}") from None
