"""The flags that say how an edge keeps and sends its reports. `doctor` takes them too, to try the same."""

import functools
from typing import Any

import click

from podcourier.cli.options.common import Command, option
from podcourier.cli.options.values import DURATION, SIZE
from podcourier.errors import UsageError


def delivery_options(command: Command) -> Command:
    @option("--heartbeat", type=DURATION, default="30s", help="After three missed ones, the node is offline.")
    @option(
        "--encoding",
        type=click.Choice(["packed", "msgpack", "json"], case_sensitive=False),
        default="packed",
        help="How reports are written. Packed is the smallest; any MQTT client can read JSON.",
    )
    @option("--outbox-limit", type=SIZE, default="64MB", help="Past this, the oldest history is dropped.")
    @option("--max-report", type=SIZE, default="128KiB", help="The largest message; at most 1MiB.")
    @functools.wraps(command)
    def within_limits(outbox_limit: float, max_report: float, **flags: Any) -> Any:
        from podcourier_schemas.limits import LONGEST_HEARTBEAT_S, REPORT_WIRE_BYTES

        if max_report > REPORT_WIRE_BYTES:
            raise UsageError("--max-report is over the cloud's limit for a report. Give at most 1MiB.")
        if flags["heartbeat"] > LONGEST_HEARTBEAT_S:
            raise UsageError("--heartbeat is over the limit of a day. Give at most 1d.")
        return command(outbox_limit=int(outbox_limit), max_report=int(max_report), **flags)

    return within_limits
