"""Flags that several commands share. `option` declares a flag that is also an environment variable."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from podcourier.errors import PodcourierError
from podcourier.logs import configure_logs

Command = Callable[..., Any]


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


def is_from_variable(name: str) -> bool:
    """A variable may have been exported for another command, so it says less of the user's intent than a flag."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.ENVIRONMENT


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
