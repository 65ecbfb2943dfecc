"""Stores the outcomes of a step: the incidents, their events and each site's state, in one transaction."""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam

from podcourier.cloud.assess.incidents.decide.outcome import Outcome
from podcourier.cloud.assess.incidents.decide.trouble import Trouble
from podcourier.cloud.store import bulk, keyed
from podcourier.cloud.store.schema.incident_tables import (
    IncidentEventRow,
    IncidentRow,
    IncidentStateRow,
    incident_event_rows,
    incident_rows,
    incident_states,
)
from podcourier_schemas.times import from_milliseconds

_INSERT = (
    incident_rows.insert()
    .values(start_told=False)
    .returning(incident_rows.c.id, sort_by_parameter_order=True)
)
_UPDATE = incident_rows.update().where(incident_rows.c.id == bindparam("incident"))


class Result(NamedTuple):
    cursor: IncidentStateRow  # With the token that was read.
    outcome: Outcome
    is_forgotten: bool = False


class _Token(NamedTuple):
    node: str
    token: int


def _still_valid(connection: Connection, results: Sequence[Result]) -> list[Result]:
    """Since the step read the store, another leader may have written to it, or it may have been restored."""
    names = sorted(each.cursor.node for each in results)
    bulk.insert(connection, incident_states, [IncidentStateRow(name) for name in names], if_exists="skip")
    tokens = dict(bulk.rows_of_nodes(connection, incident_states, _Token, names, lock=True))
    return [each for each in results if tokens[each.cursor.node] == each.cursor.token]


def _values(row: IncidentRow) -> dict[str, Any]:
    """Without `notified_at`, which is the notifier's, and `start_told`, which is set with the event."""
    values = row._asdict() | {
        "started_at": from_milliseconds(row.started_at),
        "ended_at": None if row.ended_at is None else from_milliseconds(row.ended_at),
    }
    del values["notified_at"], values["start_told"]
    return values


def _write_rows(connection: Connection, rows: Sequence[tuple[Trouble, IncidentRow]]) -> None:
    if changed := [_values(row) | {"incident": each.incident_id} for each, row in rows if each.incident_id]:
        connection.execute(_UPDATE, changed)
    new = sorted((pair for pair in rows if not pair[0].incident_id), key=lambda pair: pair[1].started_at)
    if new:
        ids = connection.scalars(_INSERT, [_values(row) for _, row in new])
        for (trouble, _), incident_id in zip(new, ids, strict=True):
            trouble.incident_id = incident_id


def write(connection: Connection, results: Sequence[Result], now: int) -> list[Result]:
    """Return the results that were stored. The others are outdated, and must be read again."""
    results = _still_valid(connection, results)
    _write_rows(connection, [row for each in results for row in each.outcome.rows])
    events = [
        IncidentEventRow(trouble.incident_id or 0, event, now, occasion, each.outcome.crashes_json)
        for each in results
        for trouble, event, occasion in each.outcome.events
    ]
    bulk.insert(connection, incident_event_rows, events)
    if told := [
        {"incident": each.incident_id, "start_told": True} for each in events if each.event == "opened"
    ]:
        connection.execute(_UPDATE, told)
    keyed.delete(
        connection,
        incident_states,
        "node = {0}",
        [(each.cursor.node,) for each in results if each.is_forgotten],
    )
    cursors = [
        cursor._replace(
            token=secrets.randbits(62),
            stepped_at=now,
            due_at=outcome.due_at,
            state_json=outcome.state.to_json(),
        )
        for cursor, outcome, is_forgotten in results
        if not is_forgotten
    ]
    bulk.insert(connection, incident_states, cursors, if_exists="update")
    return results
