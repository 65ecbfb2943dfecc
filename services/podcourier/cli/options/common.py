"""Flags that several commands share. `option` declares a flag that is also an environment variable."""

import functools
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from podcourier.errors import PodcourierError
from podcourier.link.broker import EMBEDDED_URL, BrokerFlags
from podcourier.link.topics import DEFAULT_PREFIX
from podcourier.logs import configure_logs
from podcourier.text.quantities import SECONDS, parse_quantity

Command = Callable[..., Any]


class _ExpandedPath(click.Path):
    """Expands ~, which a shell does not do in an environment file or after --flag=."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


PATH = _ExpandedPath(path_type=Path, readable=False)


class _EnvOption(click.Option):
    """A flag that can also be set by an environment variable."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Strip the value: an env file saved on Windows ends each one with a carriage return."""
        return (super().resolve_envvar_value(ctx) or "").strip() or None

    def get_error_hint(self, ctx: click.Context | None) -> str:
        """Name the variable instead of the flag if the bad value came from it."""
        source = ctx.get_parameter_source(self.name or "") if ctx else None
        return str(self.envvar) if source is ParameterSource.ENVIRONMENT else super().get_error_hint(ctx)


def option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    flag = next(name for name in names if name.startswith("--")).partition("/")[0]
    variable = "PODCOURIER_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(*names, cls=_EnvOption, envvar=variable, **settings)


class _Quantity(click.ParamType[float]):
    """A plain number, or a sum of terms with units such as `1h30m`. `bounds` use the same syntax."""

    def __init__(self, name: str, units: dict[str, float], bounds: tuple[str, str], examples: str) -> None:
        self.name, self._units, self._bounds, self._examples = name, units, bounds, examples

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        least, most = self._bounds
        amount = parse_quantity(str(value), self._units)
        if not parse_quantity(least, self._units) <= amount <= parse_quantity(most, self._units):
            problem = f"{value!r} is not a {self.name} from {least} to {most}."
            self.fail(f"{problem} Write it like {self._examples}.", param, ctx)
        return amount


DURATION = _Quantity("duration", SECONDS, ("1ms", "36500d"), "500ms, 30s, 10m or 7d")
DURATION_OR_ZERO = _Quantity("duration", SECONDS, ("0s", "36500d"), "0, 30s or 10m")
PAUSE = _Quantity("duration", SECONDS, ("0s", "1h"), "0, 500ms or 5s")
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


def broker_flag_options(command: Command) -> Command:
    """Passes `broker_flags: BrokerFlags`."""

    @option("--broker", metavar="URL", help=f"mqtt://, mqtts://, ws:// or wss://.  [default: {EMBEDDED_URL}]")
    @option("--ca-file", type=PATH, help="CA that signed the broker's certificate; else the system's.")
    @option("--cert-file", type=PATH, help="Client certificate, for mutual TLS.")
    @option("--key-file", type=PATH, help="Key of the client certificate.")
    @option("--username", metavar="NAME", help="User name at the broker.")
    @option("--password-file", type=PATH, help="File that holds the password.")
    @option("--proxy", metavar="URL", help="HTTP proxy to the broker: http://[USER:PASSWORD@]HOST:PORT.")
    @option("--topic-prefix", default=DEFAULT_PREFIX, help="What every topic starts with, before /v1.")
    @functools.wraps(command)
    def with_flags(broker: str | None, **flags: Any) -> Any:
        names = ("ca_file", "cert_file", "key_file", "username", "password_file", "topic_prefix", "proxy")
        settings = {name: flags.pop(name) for name in names}
        return command(broker_flags=BrokerFlags(broker, **settings), **flags)

    return with_flags


def broker_options(command: Command) -> Command:
    """Passes `broker: Broker`. `broker_was_given()` says whether the user set --broker."""

    @broker_flag_options
    @functools.wraps(command)
    def with_broker(broker_flags: BrokerFlags, **flags: Any) -> Any:
        return command(broker=broker_flags.broker(), **flags)

    return with_broker


def is_from_variable(name: str) -> bool:
    """A variable may have been exported for another command, so it says less of the user's intent than a flag."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.ENVIRONMENT


def broker_was_given() -> bool:
    return click.get_current_context().params["broker"] is not None


def warn_if_env_file_not_loaded() -> None:
    """Using the default broker in a folder that `enroll` wrote means that the user forgot its env file."""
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
            # Log the fatal error as JSON too, so that a log collector can parse it.
            logging.getLogger("podcourier").error("%s", error)
            return error.exit_code

    return with_logs


def text_or_json_option(help_text: str) -> Callable[[Command], Command]:
    formats = click.Choice(["text", "json"], case_sensitive=False)
    return option("-o", "--output", type=formats, default="text", help=help_text)


db_option = option(
    "--db", metavar="URL", help="A path, or a sqlite:// or postgres:// URL.  [default: in your data folder]"
)
