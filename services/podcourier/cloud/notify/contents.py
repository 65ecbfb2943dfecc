"""What a message holds: incidents' rows as JSON, each with `labels`, `log` and `url`."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import orjson
from sqlalchemy import Connection, select

from podcourier.cloud.notify.links import incident_url
from podcourier.cloud.notify.message import Incident, Message
from podcourier.cloud.queries.crashes.listing import select_newest_crashes, why_no_log
from podcourier.cloud.queries.fetching.rows import fetch_all
from podcourier.cloud.queries.incidents.details import last_lines
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.tables import site_label_rows
from podcourier_schemas.times import format_precise_time

_LOGS_IN_A_MESSAGE = 50  # Each is up to 4 KiB, and many servers refuse a body of over 1 MB.


def to_json(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS).decode()


def message_to_json(message: Message) -> str:
    return to_json(asdict(message))


def message_from_json(text: str) -> Message:
    return Message(**orjson.loads(text))


def timestamp(now: float) -> str:
    return format_precise_time(datetime.fromtimestamp(now, UTC))


def describe(row: Mapping[Any, Any], labels: Mapping[str, str], dashboard_url: str | None) -> Incident:
    """`row` is of the view `incidents`."""
    url = incident_url(dashboard_url, row["id"])
    incident: Incident = orjson.loads(to_json({**row, "labels": labels, "log": None, "url": url}))
    return incident


def read_incidents(
    connection: Connection, ids: Collection[int], dashboard_url: str | None
) -> dict[int, Incident]:
    """They have no `log` yet. It can reach the store after its crash, so it is read as late as possible."""
    incidents, labels = views.incidents, site_label_rows.c
    query = (
        select(incidents, labels.labels_json)
        .outerjoin(site_label_rows, labels.node == incidents.c.node)
        .where(among(incidents.c.id, ids))
    )
    found = {}
    for row in map(dict, connection.execute(query).mappings()):
        site_labels = orjson.loads(row.pop("labels_json") or "{}")
        found[row["id"]] = describe(row, site_labels, dashboard_url)
    return found


def with_crash_ids(incident: Incident, crashes_json: str) -> Incident:
    """Of a returning site: what crashed while it was away. `add_logs` turns the ids into rows."""
    crashes = orjson.loads(crashes_json)
    return incident | {"crashes": crashes["ids"], "crashes_total": crashes["total"]}


def to_repeat(incident: Incident) -> str:
    """Its JSON, without what is news only once."""
    return to_json({key: value for key, value in incident.items() if key not in ("crashes", "crashes_total")})


def add_logs(connection: Connection, incidents: list[Incident]) -> None:
    """Give each start the last lines of its workload's newest crash, and each returning site its crashes."""
    _add_crashes(connection, incidents)
    room = _LOGS_IN_A_MESSAGE
    for incident in incidents:
        is_news = incident["offline"] or not incident["ended_at"]
        if room > 0 and is_news and incident["node"] and incident["workload"]:
            incident["log"] = _newest_log(connection, incident)
        crashes = incident.get("crashes", [])
        if not incident["workload"]:
            incident["log"] = next(filter(None, (each["log"] for each in crashes)), None)
        for holder in (incident, *crashes):
            holder["log"] = holder["log"] if room > 0 else None
            room -= holder["log"] is not None


def _add_crashes(connection: Connection, incidents: list[Incident]) -> None:
    """One incident of each return keeps them: its outage, or else its first."""
    keepers: dict[tuple[str, tuple[int, ...]], Incident] = {}
    for incident in sorted(incidents, key=lambda each: each["kind"] != "node-offline"):
        if "crashes" not in incident:
            continue
        if keepers.setdefault((incident["node"], tuple(incident["crashes"])), incident) is not incident:
            del incident["crashes"], incident["crashes_total"]
    keeper_of = {(node, crash_id): keeper for (node, ids), keeper in keepers.items() for crash_id in ids}
    if not (wanted := [crash_id for _, crash_id in keeper_of]):
        return
    query = select_newest_crashes(Filter(), limit=len(wanted)).where(among(views.crashes.c.id, wanted))
    for incident in keepers.values():
        incident["crashes"] = []
    for crash in orjson.loads(to_json(fetch_all(connection, query))):
        if keeper := keeper_of.get((crash["node"], crash["id"])):
            keeper["crashes"].append(crash | {"log": None if why_no_log(crash["log"]) else crash["log"]})


def _newest_log(connection: Connection, incident: Incident) -> str | None:
    times = {
        key: incident[key] and datetime.fromisoformat(incident[key]) for key in ("started_at", "ended_at")
    }
    log: str | None = last_lines(connection, incident | times)["log"]
    return log
