"""From the text of a rules file to `Rules`, or to the line that is wrong and how to mend it."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import get_args
from zoneinfo import available_timezones

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from podcourier.cloud.assess.rules.closings import Closing
from podcourier.cloud.assess.rules.located_yaml import BadLine, LocatedYaml, Place
from podcourier.cloud.assess.rules.model import Rules, WorkloadRule
from podcourier.cloud.process.routes import Route, read_secret, read_urls
from podcourier.cloud.queries.selection.selectors import Selector, site_selector
from podcourier.errors import PodcourierError, UsageError
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.names import NAME_RULE
from podcourier_schemas.rules import (
    ClosedRule,
    ExpectRule,
    IgnoreRule,
    IncidentKind,
    NotifyRule,
    RulesDocument,
)

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SECTIONS: dict[str | int, type[BaseModel]] = {
    "expect": ExpectRule,
    "ignore": IgnoreRule,
    "closed": ClosedRule,
    "notify": NotifyRule,
}
# What each key takes.
_WANTED = {
    "expect": "a list of rules, each like `- {workload: till}`",
    "ignore": 'a list of rules, each like `- {workload: "debug-*"}`',
    "closed": "a list of rules, each like `- {days: [sun]}`",
    "notify": "a list of rules, each like `- {url_file: slack.url}`",
    "url": "one receiver's URL, in quotes",
    "url_file": "the path of a file",
    "secret_file": "the path of a file",
    "kinds": f"a list of kinds, from [{', '.join(get_args(IncidentKind))}]",
    "nodes": """a selector of sites' labels in quotes, like "kind=shop,region=north\"""",
    "workload": f"one name of {NAME_RULE}",
    "namespace": f"one name of {NAME_RULE}",
    "min": f"a whole number from 1 to {PODS_PER_NODE:,}",
    "time_zone": "an IANA time zone, like Europe/Oslo",
    "days": f"a list of days, from [{', '.join(_WEEKDAYS)}]",
    "from": 'a time from "00:00" to "23:59"',
    "to": 'a time from "00:00" to "24:00"',
}
_URL = re.compile(r"[\w+.-]*://[^\s…]\S*")
_WORD = re.compile(r"[A-Za-z_-]{1,20}")
_time_zones = cache(available_timezones)


def _suggestion(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""


def _problem(error: ErrorDetails) -> str:
    keys = [key[:80] for key in error["loc"] if isinstance(key, str)]
    if not keys:
        return "the file must start with `expect:`, `ignore:`, `closed:` or `notify:`."
    may_be_secret = keys[0] == "notify"
    if error["type"] == "extra_forbidden":
        model = _SECTIONS[keys[0]] if len(keys) > 1 else RulesDocument
        known = [field.alias or name for name, field in model.model_fields.items()]
        if len(keys) > 1 and error["input"] is None and keys[-1] not in known:
            hint = " Put a space after each colon, and text with a comma in quotes."
        else:
            hint = _suggestion(keys[-1], known)
        # The rest of an unquoted URL, after a comma, is read as a key with no value.
        is_hidden = may_be_secret and (error["input"] is None or not _WORD.fullmatch(keys[-1]))
        return f"there is no {'such key' if is_hidden else f'key {keys[-1]!r}'} here, only {', '.join(known)}.{hint}"
    given = error["input"]
    found = (
        f"cannot be {given[:80]!r}"
        if isinstance(given, str) and (not may_be_secret or (keys[-1] == "kinds" and _WORD.fullmatch(given)))
        else "has the wrong form"
        if given
        else "is empty"
    )
    return f"`{keys[-1]}` {found}. Give {_WANTED[keys[-1]]}."


def _minutes(time: str) -> int:
    hours, minutes = map(int, time.split(":"))
    return hours * 60 + minutes


class _Parser:
    def __init__(
        self, text: str, locate: Callable[[str], Path], check_route: Callable[[Route], object]
    ) -> None:
        self._yaml = LocatedYaml(text)
        self._locate = locate
        self._check_route = check_route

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
            tuple(
                route
                for at, rule in enumerate(document.notify or ())
                for route in self._routes(rule, ("notify", at))
            ),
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

    def _routes(self, rule: NotifyRule, place: Place) -> list[Route]:
        line = self._yaml.line(place)
        if bool(rule.url) == bool(rule.url_file):
            raise BadLine(line, "a rule of `notify` needs one of `url` and `url_file`, and not both.")
        selector = self._selector(rule.nodes, place)
        nodes, origin = selector if selector.requirements else None, f"line {line} of the rules"
        key = "secret_file"
        try:
            secret = read_secret(self._locate(rule.secret_file)) if rule.secret_file else None
            key = "url" if rule.url else "url_file"
            urls = [rule.url.strip()] if rule.url else read_urls(self._locate(rule.url_file))
            routes = [Route(url, secret, nodes, frozenset(rule.kinds), origin) for url in urls]
            for route in routes:
                self._check_route(route)
        except PodcourierError as error:
            raise BadLine(self._yaml.line((*place, key)), f"`{key}`: {error}") from None
        return routes


def parse_rules(
    text: str,
    name: str = "The rules",
    locate: Callable[[str], Path] = Path,
    check_route: Callable[[Route], object] = id,
) -> Rules:
    """Bad rules raise UsageError, which starts with `name`, and holds no URL.

    `locate` finds a file that a rule names. `check_route` raises PodcourierError for a route that cannot be used.
    """
    try:
        return _Parser(text, locate, check_route).rules()
    except BadLine as error:
        raise UsageError(f"{name}, {_URL.sub('(a URL)', str(error))}") from None
