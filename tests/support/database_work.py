"""Counts the database's work, for tests that a cost does not grow with the store."""

from contextlib import ExitStack

from sqlalchemy import event

_POSTGRES_ROWS = (
    "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0) + n_tup_ins + n_tup_upd + n_tup_del) "
    "FROM pg_stat_xact_user_tables"
)


def work_of(database, action):
    """In the transactions that `action` commits: SQLite's instructions, or the rows that Postgres reads and writes."""
    work = 0

    def count(amount=1):
        nonlocal work
        work += amount

    def rows_so_far(connection):
        return connection.connection.driver_connection.execute(_POSTGRES_ROWS).fetchone()[0]

    if database.is_sqlite:
        listeners = {"begin": lambda each: each.connection.driver_connection.set_progress_handler(count, 1)}
    else:
        listeners = {
            "begin": lambda each: count(-rows_so_far(each)),
            "commit": lambda each: count(rows_so_far(each)),
        }
    with ExitStack() as listening:
        for name, listener in listeners.items():
            event.listen(database.engine, name, listener)
            listening.callback(event.remove, database.engine, name, listener)
        action()
    return work
