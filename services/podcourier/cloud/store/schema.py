"""Checks the store's format version, and migrates it."""

from importlib.resources import files

from sqlalchemy import Connection, inspect, text

from podcourier.errors import PodcourierError
from podcourier_migrations import REVISIONS, VERSION_TABLE

_MIGRATION_LOCK = 0x706F64_0001


def _revision(connection: Connection, store: str) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision is not None and revision not in REVISIONS:
        raise PodcourierError(
            f"The store {store} has format {revision}, from a newer podcourier; this one knows up to "
            f"{REVISIONS[-1]}. It was left untouched. Upgrade podcourier."
        )
    return revision


def require_current(connection: Connection, store: str) -> None:
    if _revision(connection, store) != REVISIONS[-1]:
        raise PodcourierError(
            f"{store} is not a store in this release's format. "
            "Check --db, or start `podcourier cloud` on it once: that creates or migrates the store."
        )


def migrate(connection: Connection, store: str) -> None:
    """Call this in a write transaction. In SQLite, that is what keeps two processes from migrating at once."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
    if _revision(connection, store) == REVISIONS[-1]:
        return
    from alembic import command, config  # Slow to import, and rarely needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(files("podcourier_migrations")).replace("%", "%%"))
    command.upgrade(settings, "head")
