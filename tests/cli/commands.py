"""The commands as click sees them."""

import click

from podcourier.cli.main import podcourier

_ROOT = click.Context(podcourier, **podcourier.context_settings)


def command_named(name):
    return podcourier.get_command(_ROOT, name)


def flags_of(command):
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def parsed(name, *arguments):
    """The values that the command would run with."""
    return command_named(name).make_context(name, list(arguments), _ROOT).params
