"""Flags that several commands share. Declare every flag with `option`, which gives it its variable."""

import functools
import logging
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from podcourier.errors import PodcourierError
from podcourier.link.broker import EMBEDDED_URL, Broker
from podcourier.link.topics import DEFAULT_PREFIX
from podcourier.logs import configure_logs

Command = Callable[..., Any]
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+)"


class _Path(click.Path):
    """No shell expands the ~ in a variable or after --flag=."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


PATH = _Path(path_type=Path, readable=False)


class _Setting(click.Option):
    """A flag that is also a variable."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """A file of variables that was saved on Windows ends each value with a carriage return."""
        return (super().resolve_envvar_value(ctx) or "").strip() or None

    def get_error_hint(self, ctx: click.Context | None) -> str:
        """Name the variable when that is what was wrong."""
        source = ctx.get_parameter_source(self.name or "") if ctx else None
        return str(self.envvar) if source is ParameterSource.ENVIRONMENT else super().get_error_hint(ctx)


def option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    flag = next(name for name in names if name.startswith("--")).partition("/")[0]
    variable = "PODCOURIER_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(*names, cls=_Setting, envvar=variable, **settings)


class _Quantity(click.ParamType[float]):
    """A plain number, or terms with units, which add up: `1h30m`. `bounds` are written so too."""

    def __init__(self, name: str, units: dict[str, float], bounds: tuple[str, str], examples: str) -> None:
        self.name, self._units, self._bounds, self._examples = name, units, bounds, examples

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        least, most = self._bounds
        amount = self._amount(str(value))
        if not self._amount(least) <= amount <= self._amount(most):
            mistake = f"{value!r} is not a {self.name} from {least} to {most}."
            self.fail(f"{mistake} Write it like {self._examples}.", param, ctx)
        return amount

    def _amount(self, text: str) -> float:
        """NaN, which is within no bounds, for what cannot be read."""
        text = text.strip().lower()
        if re.fullmatch(_NUMBER, text):
            return float(text)
        term = rf"({_NUMBER}) *({'|'.join(self._units)})(?![a-z]) *"
        if not re.fullmatch(f"(?:{term})+", text):
            return math.nan
        return sum(float(number) * self._units[unit] for number, unit in re.findall(term, text))


_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
DURATION = _Quantity("duration", _SECONDS, ("1ms", "36500d"), "500ms, 30s, 10m or 7d")
PAUSE = _Quantity("duration", _SECONDS, ("0s", "1h"), "0, 500ms or 5s")
SIZE = _Quantity(
    "size",
    {"b": 1}
    | {letter + end: 1024**power for power, letter in enumerate("kmg", 1) for end in ("", "b", "i", "ib")},
    ("1B", "1024GB"),
    "128KB or 64MB",
)


class _Address(click.ParamType[tuple[str, int]]):
    name = "host:port"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, int]:
        host, _, port = str(value).rpartition(":")
        if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535 or "/" in host:
            self.fail(f"{value!r} is not an address. Write it like 127.0.0.1:8080.", param, ctx)
        return host.strip("[]") or "127.0.0.1", int(port)


ADDRESS = _Address()


def broker_options(command: Command) -> Command:
    """Passes `broker: Broker`. `broker_was_given()` tells the default from a choice."""

    @option("--broker", metavar="URL", help=f"mqtt://, mqtts://, ws:// or wss://.  [default: {EMBEDDED_URL}]")
    @option("--ca-file", type=PATH, help="CA that signed the broker's certificate; else the system's.")
    @option("--cert-file", type=PATH, help="Client certificate, for mutual TLS.")
    @option("--key-file", type=PATH, help="Key of the client certificate.")
    @option("--username", metavar="NAME", help="User name at the broker.")
    @option("--password-file", type=PATH, help="File that holds the password.")
    @option("--topic-prefix", default=DEFAULT_PREFIX, help="What every topic starts with, before /v1.")
    @functools.wraps(command)
    def with_broker(broker: str | None, **flags: Any) -> Any:
        names = ("ca_file", "cert_file", "key_file", "username", "password_file", "topic_prefix")
        settings = {name: flags.pop(name) for name in names}
        return command(broker=Broker.parse(EMBEDDED_URL if broker is None else broker, **settings), **flags)

    return with_broker


def broker_was_given() -> bool:
    return click.get_current_context().params["broker"] is not None


def warn_of_unread_settings() -> None:
    """In a folder that `enroll` wrote, the default broker is a forgotten step rather than a choice."""
    found = next(filter(os.path.isfile, ("edge.env", "cloud.env")), None)
    if found and not broker_was_given():
        logging.getLogger("podcourier").warning(
            "%s is here but was not loaded, so the broker is %s. To load it, run: set -a && . ./%s",
            found,
            EMBEDDED_URL,
            found,
        )


def log_options(command: Command) -> Command:
    levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    formats = click.Choice(["text", "json"], case_sensitive=False)

    @option("--log-level", type=levels, default="info", help="The least that is logged, on standard error.")
    @option("--log-format", type=formats, default="text", help="JSON is one object on each line.")
    @functools.wraps(command)
    def with_logs(log_level: str, log_format: str, **flags: Any) -> Any:
        configure_logs(log_level, log_format)
        try:
            return command(**flags)
        except PodcourierError as error:
            if log_format == "text":
                raise
            # Whatever collects the log should get its most important line too.
            logging.getLogger("podcourier").error("%s", error)
            return error.exit_code

    return with_logs


db_option = option(
    "--db", metavar="URL", help="A path, or a sqlite:// or postgres:// URL.  [default: in your data folder]"
)
