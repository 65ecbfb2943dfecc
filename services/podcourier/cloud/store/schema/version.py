"""Checks the store's format version, and migrates it."""

import logging
from importlib.resources import files

from sqlalchemy import Connection, inspect, text

from podcourier.cloud.store.errors import StoreUnavailable
from podcourier.cloud.store.schema import views
from podcourier.errors import PodcourierError
from podcourier_migrations import REVISIONS, VERSION_TABLE

log = logging.getLogger(__name__)

_MIGRATION_LOCK = 0x706F64_0001
_MAY_READ = text("SELECT has_table_privilege(to_regclass(:name), 'SELECT')")
_COLUMNS = text(
    "SELECT name, attname FROM unnest(CAST(:names AS text[])) name JOIN pg_attribute ON attrelid = to_regclass(name)"
)


def _revision(connection: Connection, store: str) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision is not None and revision not in REVISIONS:
        raise StoreUnavailable(
            f"The store {store} has format {revision}, from a newer podcourier; this one knows up to "
            f"{REVISIONS[-1]}. It was left untouched. Upgrade podcourier."
        )
    return revision


def _is_current(connection: Connection, store: str) -> bool:
    if connection.dialect.name == "sqlite" or connection.scalar(_MAY_READ, {"name": VERSION_TABLE}):
        return _revision(connection, store) == REVISIONS[-1]
    # This login may read only the views. Any login may see their columns.
    found = {tuple(row) for row in connection.execute(_COLUMNS, {"names": [view.name for view in views.ALL]})}
    return all((view.name, column.name) in found for view in views.ALL for column in view.c)


def require_current(connection: Connection, store: str) -> None:
    if not _is_current(connection, store):
        raise PodcourierError(
            f"{store} is not a store in this release's format. "
            "Check --db, or start `podcourier cloud` on it once: that creates or migrates the store."
        )


def _limited_encoding(connection: Connection) -> str | None:
    if connection.dialect.name == "sqlite":
        return None
    from podcourier.cloud.store.drivers.postgres import limited_encoding

    return limited_encoding(connection.connection.driver_connection)  # type: ignore[arg-type]


def weaknesses(connection: Connection) -> list[str]:
    """A warning for each setting of the server that weakens the store's guarantees."""
    found = []
    if encoding := _limited_encoding(connection):
        found.append(
            f"The database's encoding is {encoding}, so each character that it lacks is stored as ?. "
            "Dump it, and restore it into a database made with ENCODING 'UTF8'."
        )
    if connection.dialect.name == "postgresql" and connection.scalar(text("SHOW fsync")) == "off":
        found.append(
            "Postgres runs with fsync = off, so a power cut can lose acknowledged changes. Turn it on."
        )
    return found


def migrate(connection: Connection, store: str) -> None:
    """Call this in a write transaction. In SQLite, that is what keeps two processes from migrating at once."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
    if (revision := _revision(connection, store)) == REVISIONS[-1]:
        return
    if revision is not None:
        log.info("migrating %s from format %s to %s", store, revision, REVISIONS[-1])
    elif encoding := _limited_encoding(connection):
        raise StoreUnavailable.of(
            store,
            f"its encoding is {encoding}, and sites' text needs UTF-8",
            "Make one with CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0",
        )
    from alembic import command, config  # Slow to import, and rarely needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(files("podcourier_migrations")).replace("%", "%%"))
    command.upgrade(settings, "head")
