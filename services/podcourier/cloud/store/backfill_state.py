"""How far the new columns of a 0.1.0 store have been filled. The migration starts it, in a row of `settings`."""

from enum import StrEnum
from typing import NamedTuple

import orjson
from sqlalchemy import Connection, select

from podcourier.cloud.store.schema.tables import settings

_IS_BACKFILL = settings.c.name == "backfill"
_READ = select(settings.c.value).where(_IS_BACKFILL)


class Stage(StrEnum):
    PODS = "pods"  # Nothing can be judged until this is over, and only the present until all are.
    OUTAGES = "outages"
    HISTORY = "history"
    DONE = "done"


class Progress(NamedTuple):
    stage: Stage = Stage.DONE
    last_spell_id: int = 0  # The last that 0.1.0 stored.
    last_history_id: int = 0
    # The last row that the stage has filled: a pod's key, or an id.
    node: str = ""
    uid: str = ""
    id: int = 0


def read_progress(connection: Connection, *, lock: bool = False) -> Progress:
    stored = Progress(**orjson.loads(connection.scalar(_READ.with_for_update() if lock else _READ) or "{}"))
    return stored._replace(stage=Stage(stored.stage))


def write_progress(connection: Connection, progress: Progress) -> None:
    value = orjson.dumps(progress._asdict()).decode()
    change = settings.delete() if progress.stage is Stage.DONE else settings.update().values(value=value)
    connection.execute(change.where(_IS_BACKFILL))
