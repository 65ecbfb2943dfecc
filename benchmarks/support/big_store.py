"""A big store, made quickly: 100 nodes with 100 pods each go through the real ingest, and SQL copies them.

Only reading it is timed, so the copies are written with no journal.
"""

import time
from itertools import product

from sqlalchemy import Connection, case, insert, select

from benchmarks.support import pods
from benchmarks.support.fleet import node_names
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema import assessor_tables, tables
from podcourier_schemas.kubernetes import Json
from tests.support.samples.sites import FakeSite, assess

_NODES = node_names(100)
_PODS_EACH = 100
FAILING_NODE = _NODES[0]
_HOUR, _DAY = 3600, 86_400
_RENAMED = ("node", "uid", "name")
_COPIED = (
    tables.node_rows,
    tables.node_history_rows,
    tables.pod_rows,
    tables.history_rows,
    tables.forward_rows,
    assessor_tables.assessed_nodes,
    assessor_tables.workload_rows,
    assessor_tables.workload_history_rows,
    assessor_tables.crash_rows,
)


def _pending(node: str, index: int) -> Json:
    return pods.record(node, index) | {"Status": {"phase": "Pending"}}


def _simulate_week(site: FakeSite, number: int) -> None:
    """One pod in 20 is in a crash loop. Each node had outages, one in 50 is offline, one in 10 has a stuck pod."""
    node, now = site.node, time.time()
    site.report(*pods.records(node, _PODS_EACH, range(1)), now=now - 7 * _DAY)
    for days_ago in range(number % 5 + 1, 0, -1):
        site.report(now=now - days_ago * _DAY)
        site.bye(now=now - days_ago * _DAY)
        site.report(now=now - days_ago * _DAY + _HOUR)
    crashing = range(0, _PODS_EACH, 20)
    site.report(*(pods.record(node, index, version) for version in range(1, 12) for index in crashing))
    if number % 10 == 0:
        site.report(_pending(node, _PODS_EACH - 1))
    if number % 50 == 1:
        site.bye()


def _mark_forwarded(connection: Connection) -> None:
    """All but the pending pods."""
    pod = tables.pod_rows.c
    states = select(pod.node, pod.uid, pod.digest, case((pod.phase == "Pending", "blocked"), else_="done"))
    connection.execute(insert(tables.forward_rows).from_select(["node", "uid", "digest", "state"], states))
    connection.execute(insert(tables.settings).values(name="forwarding", value="on"))


def _copy(connection: Connection, copies: int) -> None:
    for copy, table in product(range(1, copies), _COPIED):
        kept = [column for column in table.c if column.name != "id"]
        values = [column + f"-{copy}" if column.name in _RENAMED else column for column in kept]
        originals = select(*values).where(table.c.node.in_(_NODES)).order_by(*table.primary_key)
        connection.execute(insert(table).from_select(kept, originals))
        connection.commit()


def _copy_in_sqlite(connection: Connection, copies: int) -> None:
    driver = connection.connection.cursor()
    driver.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
    _copy(connection, copies)
    driver.executescript("PRAGMA journal_mode = WAL")


def _copy_in_postgres(connection: Connection, copies: int) -> None:
    connection.execution_options(isolation_level="AUTOCOMMIT")
    for table in _COPIED:
        connection.exec_driver_sql(f"ALTER TABLE {table.name} SET UNLOGGED")
    connection.exec_driver_sql("SET enable_seqscan = off")  # Its statistics lag behind the copying.
    _copy(connection, copies)
    connection.exec_driver_sql("VACUUM ANALYZE")  # As autovacuum would, a little later.


def fill(database: Database, copies: int) -> None:
    for number, node in enumerate(_NODES):
        _simulate_week(FakeSite(database, node), number)
    assess(database)
    with database.writing() as connection:
        _mark_forwarded(connection)
    database.close()  # SQLite leaves WAL mode only if no other connection is open.
    with database.engine.connect() as connection:  # The pragmas and VACUUM allow no transaction.
        (_copy_in_sqlite if database.is_sqlite else _copy_in_postgres)(connection, copies)
