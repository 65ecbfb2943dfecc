"""What `kubectl logs` prints for a container: its newest crash's last lines, or one line that says why not."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self
from urllib.parse import parse_qsl

from sqlalchemy import Connection

from podcourier.cloud.queries.crashes.listing import select_newest_crashes, why_no_log
from podcourier.cloud.queries.fetching.rows import NamedRow
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.serve_logs.mirrors import MirroredContainer
from podcourier.cloud.store.schema import views
from podcourier.errors import UsageError
from podcourier.text.terminal import printable, printable_lines
from podcourier_schemas.times import EPOCH, format_time, parse_time


def _count(given: dict[str, str], name: str) -> int | None:
    if name in given and not re.fullmatch("[0-9]{1,19}", given[name]):
        raise UsageError(f"{name} must be a whole number, 0 or more.")
    return int(given[name]) if name in given else None


class LogOptions(NamedTuple):
    """`follow` is not among them: a run that has ended writes no more, so its log ends at once."""

    previous: bool
    timestamps: bool
    since: datetime
    tail_lines: int | None
    limit_bytes: int | None

    @classmethod
    def parse(cls, query: str, now: datetime) -> Self:
        """`query` is what the API server sends to a kubelet."""
        given = dict(parse_qsl(query))
        since = parse_time(given["sinceTime"]) if "sinceTime" in given else EPOCH
        if since is None:
            raise UsageError("sinceTime must be a time such as 2026-01-02T15:04:05Z.")
        if (seconds := _count(given, "sinceSeconds")) is not None:
            since = now - timedelta(seconds=min(seconds, now.timestamp()))
        switches = given.get("previous") == "true", given.get("timestamps") == "true"
        return cls(*switches, since, _count(given, "tailLines"), _count(given, "limitBytes"))


def _newest_crash(connection: Connection, container: MirroredContainer) -> "NamedRow | None":
    """The pod's own, else that of an earlier pod of its name."""
    pod, crash = container.pod, views.crashes.c
    query = select_newest_crashes(Filter(nodes=(pod.node,), namespace=pod.namespace)).where(
        crash.pod == pod.name, (crash.container == container.name) | crash.container.is_(None)
    )
    return connection.execute(query.where(crash.uid == pod.uid)).first() or connection.execute(query).first()


def _why_no_lines(container: MirroredContainer, crash: "NamedRow | None", options: LogOptions) -> str | None:
    name = f"container {container.name} of {container.pod.name} at {container.pod.node}"
    if crash is None:
        return f"no crash is on record for {name}, and only a crash's last lines are kept."
    at = format_time(crash.happened_at)
    if crash.uid != container.pod.uid and not options.previous:
        return f"no crash is on record for {name}. For an earlier pod of that name, at {at}, give --previous."
    if crash.happened_at < options.since:
        return f"no crash is on record for {name} since {format_time(options.since)}. Its newest was at {at}."
    why = why_no_log(crash.log) if crash.log != "" else "it wrote nothing"
    return why and f"{name} crashed at {at}, and there is no log: {why}."


def answer(connection: Connection, container: MirroredContainer, options: LogOptions) -> bytes:
    """The store has no time for each line, so `timestamps` and `since` use the crash's."""
    crash = _newest_crash(connection, container)
    note = _why_no_lines(container, crash, options)
    if crash and not note:
        at, lines = crash.happened_at, printable_lines(crash.log).splitlines()
    else:
        at, lines = datetime.now(UTC), [printable(f"podcourier: {note}")]
    if options.tail_lines is not None:
        lines = lines[max(len(lines) - options.tail_lines, 0) :]
    prefix = at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z ") if options.timestamps else ""
    return "".join(f"{prefix}{line}\n" for line in lines).encode()[: options.limit_bytes]
