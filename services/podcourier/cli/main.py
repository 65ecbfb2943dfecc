"""The `podcourier` command."""

import atexit
import errno
import gc
import importlib
import io
import re
import sys
from typing import Any

import click

from podcourier import __version__
from podcourier.errors import PodcourierError
from podcourier.text.terminal import discard_stdout, printable

# Each is a module of this package with a click command named `command`.
COMMANDS = (
    *("demo", "edge", "cloud"),
    *("scan", "status"),
    *("get", "history", "logs", "availability", "rollout", "sql", "lookup"),
    *("tap", "doctor", "enroll", "invite", "signer", "label", "silence", "forget"),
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

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Accept -o=json for -o json, as kubectl does."""
        return super().parse_args(ctx, [re.sub(r"^(-[a-z])=(?=.)", r"\1", arg) for arg in args])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:  # `| head` has read enough. click would count that as a failure.
            discard_stdout()
            return 0
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            discard_stdout()
            what = error.filename or "the output"
            raise PodcourierError(f"Cannot write {what}: {error.strerror}. Free some space.") from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="podcourier")
@click.pass_context
def podcourier(ctx: click.Context) -> None:
    """Pod status from edge sites to SQL and kubectl, over links that fail.

    Most flags are also variables: --state-dir is PODCOURIER_STATE_DIR.

    \b
    Examples:
      podcourier demo
      podcourier get pods --not-ready
      podcourier edge --help

    \b
    Completion, for ~/.bashrc (zsh_source and fish_source work too):
      eval "$(_PODCOURIER_COMPLETE=bash_source podcourier)"
    """
    if ctx.invoked_subcommand != "edge":  # The edge has more need of memory than of a quick start.
        gc.set_threshold(20_000)  # At the default of 700, collections take an eighth of the imports' time.


def _fail(message: str, exit_code: int) -> int:
    print(f"podcourier: {printable(message)}", file=sys.stderr)
    return exit_code


def _run() -> int:
    try:
        exit_code = podcourier.main(prog_name="podcourier", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "podcourier"
        problem = re.sub(r"(?<=\w)$", ".", " ".join(error.format_message().split()))
        return _fail(f"{problem} See `{path} --help`.", error.exit_code)
    except PodcourierError as error:
        return _fail(str(error), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    return exit_code or 0


def main() -> None:
    # The garbage collections at exit take up to a quarter of a short command's time.
    # Without them no finalizer is sure to run, so each command closes its own files.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A site's text may hold any character. Files and pipes get UTF-8, as JSON and YAML require.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    if sys.argv[1:2] == ["edge"]:
        from podcourier.edge.memory import small_process

        with small_process():
            sys.exit(_run())
    sys.exit(_run())
