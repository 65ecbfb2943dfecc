"""`podcourier tap`."""

import asyncio
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import click

from podcourier.cli.options.broker import broker_options
from podcourier.cli.options.common import option, text_or_json_option
from podcourier.errors import PodcourierError, UsageError
from podcourier.link.broker import Broker
from podcourier.text.row_text import json_text
from podcourier.text.terminal import printable
from podcourier_schemas.codec import DecodeError, decode, encoding_of
from podcourier_schemas.columns import kubectl_columns
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.messages import DEFAULT_NAMESPACE
from podcourier_schemas.names import NODE_RULE, is_node_name
from podcourier_schemas.records import BadRecord, checked
from podcourier_schemas.times import format_precise_time

_RECORD_LISTS = ("latest", "records")


def _decoded(topic: str, payload: bytes) -> Json:
    event: Json = {"time": format_precise_time(datetime.now(UTC)), "topic": topic, "bytes": len(payload)}
    try:
        # The feed empties a topic when its pod, workload or node is gone, or its incident has ended.
        event["encoding"] = encoding_of(payload) if payload else None
        event["message"] = decode(payload) if payload else None
    except DecodeError as error:
        event["error"] = str(error)
    return event


def _record_line(record: Any) -> str:
    try:
        record = checked(record)
    except BadRecord as error:
        return f"bad record: {error}"
    where = f"{record.get('Namespace') or DEFAULT_NAMESPACE}/{record['Name']}"
    markers = "".join(f" {key.lower()}" for key in ("Restated", "Past") if record.get(key))
    if record.get("Removed"):
        return f"{where} Removed uid={record['UID']}{markers}"
    pod = kubectl_columns(record["Status"], record.get("Pod"))
    state = f"{pod.status} ready={pod.ready_of_total} restarts={pod.restarts}"
    return f"{where} {state} uid={record['UID']}{markers}"


def _lines(event: Json) -> Iterator[str]:
    start = f"{event['time']} {event['topic']} {event['bytes']}B"
    message = event.get("message")
    if message is None:
        yield f"{start} {event.get('error', 'empty')}"
    elif "UID" in message:
        yield f"{start} {event['encoding']} {_record_line(message)}"
    else:
        lists = {key: message[key] for key in _RECORD_LISTS if isinstance(message.get(key), list)}
        fields = (f"{key}={json_text(value)}" for key, value in message.items() if key not in lists)
        yield " ".join((start, event["encoding"], *fields))
        for key, records in lists.items():
            yield from (f"  {key}: {_record_line(record)}" for record in records)


def _print(event: Json, output: str) -> None:
    try:
        lines = [json_text(event)] if output == "json" else list(map(printable, _lines(event)))
    except TypeError as error:  # msgpack can hold what JSON cannot.
        envelope = {key: value for key, value in event.items() if key != "message"}
        return _print(envelope | {"error": f"the message cannot be shown as JSON: {error}"}, output)
    print(*lines, sep="\n", flush=True)


def _is_incident_of(node: str, event: Json, shown: set[str]) -> bool:
    """An incident's topic does not name its node, so an empty message counts if the row before it was `shown`."""
    if (event.get("message") or {}).get("node") == node:
        shown.add(event["topic"])
        return True
    was_shown = event["topic"] in shown
    shown.discard(event["topic"])
    return was_shown


async def _tap(broker: Broker, filters: list[str], node: str | None, output: str, count: int | None) -> None:
    from podcourier.link.async_client import connect_async

    async with connect_async(broker, "tap") as client:
        granted: Any = await client.subscribe([(topic, 0) for topic in filters])
        if all(code.is_failure for code in granted):
            raise PodcourierError(f"The broker refuses to show {filters[0]}. Log in as the cloud does.")
        print(f"listening to {', '.join(filters)} at {broker}", file=sys.stderr, flush=True)
        printed, shown = 0, set[str]()
        async for message in client.messages:
            if not any(message.topic.matches(topic) for topic in filters):
                continue
            event = _decoded(message.topic.value, message.payload)
            if node and broker.topics.is_incident(event["topic"]) and not _is_incident_of(node, event, shown):
                continue
            _print(event, output)
            printed += 1
            if printed == count:
                return


@click.command(short_help="Print the messages on the broker, decoded.")
@option("--node", metavar="NAME", help="Only this node's messages.")
@option("--feed", is_flag=True, help="Also show the feed, starting with all that is retained.")
@option("--count", type=click.IntRange(min=1), metavar="N", help="Exit after this many messages.")
@text_or_json_option("JSON has each message whole, on one line.")
@broker_options
def command(broker: Broker, node: str | None, feed: bool, count: int | None, output: str) -> None:
    """Print the reports and acks that pass through the broker, in any encoding. It sends nothing.

    Where the broker has an ACL, log in as the cloud does: a site may read only its own acks.

    \b
    Examples:
      podcourier tap --node shop-17
      podcourier tap --broker mqtt://localhost:1883 --feed -o json
    """
    if node and not is_node_name(node.lower()):
        raise UsageError(f"--node must be {NODE_RULE}.")
    level, topics = node.lower() if node else "+", broker.topics
    filters = [topics.up(level), topics.down(level)]
    if feed:
        filters += [*topics.feed_filters(level), topics.incident("+")]
    asyncio.run(_tap(broker, filters, node and level, output, count))
