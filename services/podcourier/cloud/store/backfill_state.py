"""How far the new columns of a 0.1.0 store have been filled. The migration starts it, in a row of `settings`."""

from enum import Enum
from typing import Any

import orjson
from sqlalchemy import Connection, select

from podcourier.cloud.store.tables import settings

_IS_BACKFILL = settings.c.name == "backfill"
_READ = select(settings.c.value).where(_IS_BACKFILL)


class Stage(Enum):
    PODS = "pods"  # Nothing can be judged yet.
    HISTORY = "history"  # The present can be judged, and the past cannot.
    DONE = "done"


def read_state(connection: Connection, *, lock: bool = False) -> tuple[Stage, Any]:
    """The stage, and the key of the last row that it has filled."""
    value = connection.scalar(_READ.with_for_update() if lock else _READ)
    stage, after = orjson.loads(value) if value else (Stage.DONE.value, None)
    return Stage(stage), after


def stage_of(connection: Connection) -> Stage:
    return read_state(connection)[0]


def write_state(connection: Connection, stage: Stage, after: Any = None) -> None:
    value = orjson.dumps([stage.value, after]).decode()
    change = settings.delete() if stage is Stage.DONE else settings.update().values(value=value)
    connection.execute(change.where(_IS_BACKFILL))
