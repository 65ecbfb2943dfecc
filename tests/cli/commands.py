"""The commands as click sees them."""

import click

from podcourier.cli.main import podcourier

_ROOT = click.Context(podcourier, **podcourier.context_settings)


def command_named(name):
    return podcourier.get_command(_ROOT, name)


def flags_of(command):
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def parsed(name, *arguments):
    """The values that the command would run with.

    click caches a command's help flags from its first context, so one without `_ROOT` would lose `-h` for good.
    """
    return command_named(name).make_context(name, list(arguments), _ROOT).params
