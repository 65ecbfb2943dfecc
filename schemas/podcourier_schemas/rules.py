"""The shape of the file that `cloud --rules` reads. docs/reference/rules.md says what it means."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from podcourier_schemas.limits import NAME_LENGTH, PODS_PER_NODE
from podcourier_schemas.names import NAME_PATTERN

_DAY = (
    "^([Mm]on(day)?|[Tt]ue(sday)?|[Ww]ed(nesday)?|[Tt]hu(rsday)?|[Ff]ri(day)?|[Ss]at(urday)?|[Ss]un(day)?)$"
)
_TIME = "([01]?[0-9]|2[0-3]):[0-5][0-9]"
_Pattern = Annotated[str, Field(min_length=1, max_length=NAME_LENGTH, pattern=NAME_PATTERN)]
_Days = Annotated[list[Annotated[str, Field(pattern=_DAY)]], Field(min_length=1)]
_Text = Annotated[str, Field(min_length=1, pattern="^[^\\x00-\\x1f]*$")]
IncidentKind = Literal[
    "cloud", "node-offline", "node-failing", "workload-down", "workload-missing", "crash-loop"
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class _Rule(_Section):
    nodes: str = ""
    """A selector of sites' labels, such as kind=shop. By default, every site."""


class IgnoreRule(_Rule):
    workload: _Pattern = "*"
    """A workload's name, in which * stands for any text."""
    namespace: _Pattern = "*"
    """A namespace, in which * stands for any text."""


class ExpectRule(IgnoreRule):
    min: int = Field(1, ge=1, le=PODS_PER_NODE)
    """How many of its pods must be up."""


class ClosedRule(_Rule):
    time_zone: str = "UTC"
    """An IANA time zone, such as Europe/Oslo."""
    days: _Days = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
    """The days on which a closing starts."""
    from_: str = Field("00:00", alias="from", pattern=f"^{_TIME}$")
    """The local time at which it starts."""
    to: str = Field("24:00", pattern=f"^({_TIME}|24:00)$")
    """The local time at which it ends: on the next day, unless it is later than `from`."""


class NotifyRule(_Rule):
    model_config = ConfigDict(
        json_schema_extra={"oneOf": [{"required": ["url"]}, {"required": ["url_file"]}]}
    )

    url: _Text = Field(default_factory=str)
    """A receiver's URL, as for --notify."""
    url_file: _Text = Field(default_factory=str)
    """A file with a receiver's URL on each line. A relative path starts at the rules file's folder."""
    secret_file: _Text = Field(default_factory=str)
    """A file with the secret that signs a webhook."""
    kinds: list[IncidentKind] = Field(default_factory=list, min_length=1)
    """The kinds of incident that it is told of. By default, every kind."""


class RulesDocument(_Section):
    """The rules of podcourier's cloud."""

    expect: list[ExpectRule] | None = None
    """Workloads that must run."""
    ignore: list[IgnoreRule] | None = None
    """Workloads that do not count."""
    closed: list[ClosedRule] | None = None
    """The hours in which sites are closed."""
    notify: list[NotifyRule] | None = None
    """Who is told of which incidents."""
