"""The flags that say where the broker is, and how to log in to it."""

import functools
import logging
import os
from typing import Any

import click

from podcourier.cli.options.common import Command, option
from podcourier.cli.options.values import PATH
from podcourier.link.broker import EMBEDDED_URL, BrokerFlags
from podcourier.link.topics import DEFAULT_PREFIX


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
