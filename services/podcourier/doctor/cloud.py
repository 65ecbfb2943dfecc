"""Checks the cloud's database and its access to the API server."""

from contextlib import closing

from sqlalchemy import false, func, select

from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.notify.outbox import clear_problem
from podcourier.cloud.store.database import Database, read_store
from podcourier.cloud.store.schema.notify_tables import receiver_rows
from podcourier.cloud.store.schema.tables import node_rows
from podcourier.cloud.store.schema.version import weaknesses
from podcourier.doctor.findings import Finding
from podcourier.errors import PodcourierError


def check_database(db: str | None) -> Finding:
    try:
        read_store(db).close()
        with closing(Database(db, needs_sessions=True)) as database, database.writing() as connection:
            # This update matches no row, but fails without write permission.
            connection.execute(node_rows.update().where(false()).values(version=0))
            nodes = connection.scalar(select(func.count()).select_from(node_rows))
            warnings = weaknesses(connection)
    except PodcourierError as error:
        return Finding("database", "failed", str(error))
    if warnings:
        return Finding("database", "warning", " ".join(warnings))
    detail = f"{database} is in this release's format and can be written; nodes: {nodes}."
    return Finding("database", "ok", detail)


def check_outbox(db: str | None, working: list[str]) -> list[Finding]:
    """What the running cloud has last recorded of each receiver that fails or refuses.

    `working` has the keys of those that have just accepted a test message, which ends their problem.
    """
    failing = select(receiver_rows.c.problem).where(receiver_rows.c.problem.is_not(None))
    try:
        with closing(Database(db)) as database:
            for receiver in working:
                clear_problem(database, receiver)
            with database.reading() as connection:
                problems = connection.scalars(failing.order_by(receiver_rows.c.name)).all()
    except PodcourierError as error:
        return [Finding("notifications", "failed", str(error))]
    return [Finding("notifications", "failed", problem) for problem in problems]


def check_api_server(settings: ForwardSettings) -> list[Finding]:
    from podcourier.doctor.cluster import check_cluster  # Slow to import.

    try:
        return check_cluster(settings)
    except PodcourierError as error:
        return [Finding("api server", "failed", str(error))]
