"""Data that the database refuses costs one node its report. An outage fails the batch, and blames no node."""

from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import pytest

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store.database import Database, open_store
from podcourier.cloud.store.errors import StoreUnavailable
from podcourier_schemas import encode
from tests.support.samples.sites import FakeSite, record, rows


def _execute(database, statement):
    with database.writing() as connection:
        connection.exec_driver_sql(statement)


def _store(database, meanwhile=nullcontext, **records_by_node):
    """Store one batch, and return the nodes that get an ack."""
    messages = [
        DecodedMessage.of(node, encode({"stream": "s", "after": 0, "records": records}))
        for node, records in records_by_node.items()
    ]
    return [node for node, _ in Ingest(database).store(messages, 1000, meanwhile).acks]


@pytest.mark.parametrize("table", ["pod_rows", "history_rows"])
def test_a_report_that_breaks_a_constraint_is_rejected_and_its_batch_is_stored(database, table):
    _execute(database, f"CREATE UNIQUE INDEX one_of_each_name ON {table} (node, name)")
    twins = [record("web", uid="u1"), record("web", uid="u2")]
    assert _store(database, a=[record("web")], bad=twins, c=[record("web")]) == ["a", "c"]
    assert rows(database, "SELECT node FROM history ORDER BY node") == [("a",), ("c",)]
    [(node, reason)] = rows(database, "SELECT node, reason FROM rejects")
    assert node == "bad" and "the database refused" in reason and "unique" in reason.lower()


def test_work_beside_a_write_ends_after_its_commit_or_rollback_and_before_the_next_write(database):
    _execute(database, "CREATE UNIQUE INDEX one_of_each_name ON pod_rows (node, name)")
    begun, stored_at_each_end = [], []

    @contextmanager
    def meanwhile():
        assert len(begun) == len(stored_at_each_end)
        begun.append(True)
        try:
            yield
        finally:
            stored_at_each_end.append(len(rows(database, "SELECT node FROM history")))

    twins = [record("web", uid="u1"), record("web", uid="u2")]
    assert _store(database, meanwhile, a=[record("web")], bad=twins, c=[record("web")]) == ["a", "c"]
    # On SQLite it begins only at the commit, which the three refused writes never reach.
    assert stored_at_each_end == ([1, 2] if database.is_sqlite else [0, 1, 1, 1, 2])


def test_a_node_that_cannot_be_marked_offline_keeps_no_other_online(database):
    for node in ("a", "bad", "c"):
        FakeSite(database, node, heartbeat=1).report(now=0)
    _execute(database, "CREATE UNIQUE INDEX one_state ON node_spells (node) WHERE node = 'bad'")
    Ingest(database).expire(0, 100, 100)
    assert rows(database, "SELECT node FROM nodes WHERE state = 'offline' ORDER BY node") == [("a",), ("c",)]
    assert rows(database, "SELECT node FROM rejects") == [("bad",)]


@pytest.mark.parametrize("change", ["RENAME TO elsewhere", "DROP COLUMN pod_digest"])
def test_a_missing_table_or_column_is_an_outage(database, change):
    _execute(database, f"ALTER TABLE history_rows {change}")
    with pytest.raises(StoreUnavailable):
        _store(database, a=[record("web")])
    assert rows(database, "SELECT node FROM rejects") == []


@pytest.mark.parametrize("nodes", [["a"], ["a", "b", "c"]])
def test_a_constraint_that_refuses_every_report_is_an_outage(database, nodes):
    FakeSite(database, "first").report(record("web"))
    _execute(database, "CREATE UNIQUE INDEX one_row ON history_rows (removed)")
    with pytest.raises(StoreUnavailable, match="refuses any report"):
        _store(database, **{node: [record("web")] for node in nodes})
    assert rows(database, "SELECT node FROM rejects UNION ALL SELECT node FROM nodes") == [("first",)]


def test_a_read_only_database_is_an_outage(db, database):
    with closing(Database(db, read_only=True)) as read_only, pytest.raises(StoreUnavailable):
        _store(read_only, a=[record("web")])


def test_a_lock_that_times_out_is_an_outage(postgres):
    db = postgres.new_database()
    with closing(open_store(f"{db}?options=-c%20lock_timeout%3D50")) as database:
        with database.writing() as connection, pytest.raises(StoreUnavailable, match="lock timeout"):
            connection.exec_driver_sql("LOCK history_rows")
            _store(database, a=[record("web")])
        assert _store(database, a=[record("web")]) == ["a"]


def test_running_out_of_transaction_ids_is_an_outage(postgres):
    message = "database is not accepting commands to avoid wraparound data loss"
    refuse = f"BEGIN RAISE program_limit_exceeded USING MESSAGE = '{message}'; END"
    with closing(open_store(postgres.new_database())) as database:
        _execute(database, f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $${refuse}$$")
        for table in ("node_rows", "reject_rows"):
            _execute(database, f"CREATE TRIGGER refuse BEFORE INSERT ON {table} EXECUTE FUNCTION refuse()")
        with pytest.raises(StoreUnavailable, match="wraparound"):
            _store(database, a=[record("web")])


def test_a_file_that_is_not_a_database_is_an_outage(store):
    Path(store).write_text("not a database, but long enough to be mistaken for one")
    with closing(Database(store)) as database, pytest.raises(StoreUnavailable, match="not a database"):
        _store(database, a=[record("web")])
