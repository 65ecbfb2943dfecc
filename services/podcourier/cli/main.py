"""The `podcourier` command."""

import importlib
import os
import sys

import click

from podcourier import __version__
from podcourier.errors import PodcourierError
from podcourier.terminal import printable

# Each is a module of this package with a click command named `command`.
COMMANDS = (
    *("demo", "edge", "cloud"),
    *("scan", "status"),
    *("get", "history", "sql", "lookup"),
    *("tap", "doctor", "enroll", "forget"),
)
_INTERRUPTED = 130


class _LazyGroup(click.Group):
    """Imports only the command that runs, which keeps the edge's memory small."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"podcourier.cli.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="podcourier")
def podcourier() -> None:
    """Pod status from edge sites to SQL and kubectl, over links that fail.

    Start with `podcourier demo`. Each flag is also a variable: --state-dir is PODCOURIER_STATE_DIR.
    """


def _fail(message: str, exit_code: int) -> int:
    print(f"podcourier: {printable(message)}", file=sys.stderr)
    return exit_code


def _run() -> int:
    try:
        exit_code = podcourier.main(prog_name="podcourier", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "podcourier"
        return _fail(f"{' '.join(error.format_message().split())} See `{path} --help`.", error.exit_code)
    except PodcourierError as error:
        return _fail(str(error), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except BrokenPipeError:  # `| head` has read enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return exit_code or 0


def main() -> None:
    sys.exit(_run())
