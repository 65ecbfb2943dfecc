"""The flags of `cloud --serve-logs`."""

import functools
import ipaddress
import re
from dataclasses import replace
from typing import Any

import click

from podcourier.cli.options.common import Command, option
from podcourier.cli.options.values import ADDRESS, PATH
from podcourier.cloud.forward.plan.addresses import LogEndpoint
from podcourier.cloud.serve_logs.settings import LogServerSettings
from podcourier.cloud.web.settings import is_loopback

_ENDPOINT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_HOST_NAME = re.compile(r"(?:[a-z0-9][-_a-z0-9]{0,62}\.)*(?![0-9]+\.?$)[a-z0-9][-_a-z0-9]{0,62}\.?")


def _endpoint(address: str, default_port: int) -> LogEndpoint:
    """`address` is HOST or HOST:PORT. An IPv6 address needs brackets only before a port."""
    match = _ENDPOINT.fullmatch(address)
    host = (match["bracketed"] or match["host"] if match else address).lower()
    port = int((match and match["port"]) or default_port)
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        ip = None
    if ip is not None and ip.is_unspecified:
        raise click.UsageError(
            f"The API server cannot connect to {host}. Give --serve-logs-address the address by which it reaches "
            "this process."
        )
    if not (0 < port < 65536 and (ip or _HOST_NAME.fullmatch(host))):
        raise click.UsageError(
            f"{address!r} is not an address. Write --serve-logs-address like 10.0.0.5 or logs.example:10260."
        )
    return LogEndpoint(str(ip or host), port, is_ip=ip is not None)


def _check(settings: LogServerSettings) -> None:
    if settings.port == 0:
        raise click.UsageError(
            "--serve-logs needs a fixed port, which goes on the Nodes. Give one, such as 10260."
        )
    if settings.key_file and not settings.cert_file:
        raise click.UsageError(
            "--serve-logs-key-file is a certificate's key. Give --serve-logs-cert-file too."
        )
    if not (settings.client_ca_file or is_loopback(settings.host)):
        raise click.UsageError(
            f"--serve-logs on {settings.host} lets other machines read crash logs, so it must check the API server's "
            "client certificate. Give --serve-logs-client-ca-file, or listen on 127.0.0.1."
        )


def serve_logs_options(command: Command) -> Command:
    """Passes `serve_logs: LogServerSettings | None`. It adds to `forwarding`, so put it below `forward_options`."""

    @option(
        "--serve-logs", type=ADDRESS, help="Answer `kubectl logs` for mirrors here, with their crash logs."
    )
    @option("--serve-logs-cert-file", type=PATH, help="Its certificate.  [default: a self-signed one]")
    @option("--serve-logs-key-file", type=PATH, help="Key of that certificate.")
    @option(
        "--serve-logs-client-ca-file",
        type=PATH,
        help="CA of the API server's client certificate. Needed beyond loopback.",
    )
    @option(
        "--serve-logs-address",
        metavar="HOST",
        help="HOST or HOST:PORT at which the API server reaches it.  [default: as in --serve-logs]",
    )
    @functools.wraps(command)
    def with_log_server(serve_logs: tuple[str, int] | None, **flags: Any) -> Any:
        given = {
            name: flags.pop(f"serve_logs_{name}")
            for name in ("cert_file", "key_file", "client_ca_file", "address")
        }
        if serve_logs is None:
            if extra := next((name for name, value in given.items() if value), None):
                raise click.UsageError(
                    f"--serve-logs-{extra.replace('_', '-')} needs --serve-logs. Give that too."
                )
            return command(serve_logs=None, **flags)
        address = given.pop("address")
        _check(settings := LogServerSettings(*serve_logs, **given))
        endpoint = _endpoint(address or settings.host, settings.port)
        if flags["forwarding"]:
            flags["forwarding"] = replace(flags["forwarding"], log_endpoint=endpoint)
        return command(serve_logs=settings, **flags)

    return with_log_server
