"""What each release stored. Every later release must open it whole."""

from pathlib import Path

import orjson
from sqlalchemy import select

from podcourier.cloud.store.schema import views

RELEASED = Path(__file__).parent / "released"


def content(database):
    """The views as plain JSON, less `stale`, which depends on when one asks."""
    with database.reading() as connection:
        found = {
            view.name: [
                dict(row)
                for row in connection.execute(select(*(c for c in view.c if c.name != "stale"))).mappings()
            ]
            for view in views.ALL
        }
    return orjson.loads(orjson.dumps(found, option=orjson.OPT_NON_STR_KEYS))
