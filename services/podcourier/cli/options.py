"""Flags that several commands share. Declare every flag with `option`, which gives it its variable."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from podcourier.link.broker import EMBEDDED_URL, Broker
from podcourier.link.topics import DEFAULT_PREFIX
from podcourier.logs import configure_logs

Command = Callable[..., Any]
PATH = click.Path(path_type=Path, readable=False)


def option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    flag = next(name for name in names if name.startswith("--"))
    variable = "PODCOURIER_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(*names, envvar=variable, **settings)


class _Quantity(click.ParamType[float]):
    """A number above zero with a unit; `1h30m` adds up."""

    def __init__(self, name: str, units: dict[str, float], examples: str) -> None:
        self.name, self._units, self._examples = name, units, examples

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).replace(" ", "").lower()
        terms = re.findall(r"(\d{1,12}(?:\.\d+)?|\.\d+)([a-z]*)", text)
        if "".join(map("".join, terms)) == text and all(unit in self._units for _, unit in terms):
            total = sum(float(number) * self._units[unit] for number, unit in terms)
            if total > 0:
                return total
        self.fail(f"{value!r} is not a {self.name} above zero. Write it like {self._examples}.", param, ctx)


DURATION = _Quantity(
    "duration",
    {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400},
    "500ms, 30s, 10m or 7d",
)
SIZE = _Quantity(
    "size",
    {"": 1, "b": 1}
    | {letter + end: 1024**power for power, letter in enumerate("kmg", 1) for end in ("", "b", "i", "ib")},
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
    @option("--username", help="User name at the broker.")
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


def log_options(command: Command) -> Command:
    @option("--log-level", type=click.Choice(["debug", "info", "warning", "error"], False), default="info")
    @option("--log-format", type=click.Choice(["text", "json"], False), default="text")
    @functools.wraps(command)
    def with_logs(log_level: str, log_format: str, **flags: Any) -> Any:
        configure_logs(log_level, log_format)
        return command(**flags)

    return with_logs


db_option = option(
    "--db", metavar="URL", help="A path, or a sqlite:// or postgres:// URL.  [default: in your data folder]"
)
