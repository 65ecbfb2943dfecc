import codecs
import io
import os
import pty
import select
import signal
import subprocess
import sys

import pytest

from podcourier.cloud.store.schema.tables import metadata
from tests.support.programs import PODCOURIER, environment
from tests.support.samples.sites import HOUR, rows
from tests.support.samples.times import stamp

WRITES = [
    "DELETE FROM pod_rows",
    "/* SELECT */ delete from pod_rows returning node",
    "/* /* */ SELECT */ DELETE FROM pod_rows",
    "UPDATE node_rows SET seq = 0",
    "DROP VIEW pods",
    "CREATE TEMP TABLE t AS SELECT 1",
    "SELECT * INTO t FROM nodes",
    "WITH gone AS (DELETE FROM pod_rows RETURNING 1) SELECT * FROM gone",
    "WITH one AS (SELECT 1) DELETE FROM pod_rows",
    "WITH one AS (SELECT 1) UPDATE sqlite_master SET sql = ''",
    "SELECT 1; DELETE FROM pod_rows",
    "SELECT 1; COMMIT; SET default_transaction_read_only = off; COMMIT; DELETE FROM pod_rows; COMMIT",
    "EXPLAIN SELECT 1; COMMIT; BEGIN READ WRITE; DELETE FROM pod_rows; COMMIT",
    "EXPLAIN ANALYZE DELETE FROM pod_rows",
    "EXPLAIN PRAGMA query_only = OFF",
    "PRAGMA query_only = OFF",
    "SELECT * FROM pragma_journal_mode",
    "SET TRANSACTION READ WRITE",
    "ATTACH '{file}' AS other",
    "VACUUM INTO '{file}'",
    "SELECT load_extension('{file}')",
    "COPY (SELECT 1) TO '{file}'",
    "SELECT 1; COPY (SELECT 1) TO '{file}'",
    "DO $$ BEGIN PERFORM 1; END $$",
    "SELECT LO_EXPORT(lo_from_bytea(0, 'x'), '{file}')",
    "SELECT pg_catalog.\"set_config\"('role', 'none', true)",
    'SELECT U&"\\0070g_reload_conf"()',
    "SELECT ('slot'::name).pg_create_physical_replication_slot",
    "SELECT query_to_xml('SELECT pg_reload' || '_conf()', true, true, '')",
    "SELECT * FROM node_rows FOR UPDATE",
]
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) SELECT {} FROM n"


def test_a_query_prints_as_a_table(ask):
    query = "-- Shops\nSELECT node, count(*) AS pods FROM pods WHERE uid LIKE '%:x' OR ready GROUP BY 1 ORDER BY 1;"
    assert ask("sql", query).out == "NODE      PODS\nshop-17   1\nshop-18   2\nshop-19   1\n"


def test_values_have_the_same_types_on_both_databases(ask, fleet):
    query = """SELECT p.ready, p.stale, labels, labels ->> 'app' AS app, p.name, c.name,
        (SELECT max(received_at) FROM history) AS last, (SELECT avg(pods) FROM nodes) AS mean,
        (SELECT count(*) FROM nodes WHERE state = 'offline') AS removed
        FROM pods p JOIN containers c USING (node, uid) WHERE p.name = 'cache'"""
    (row,) = ask("sql", query, "-o", "json").json
    assert row == {
        "ready": True,
        "stale": False,
        "labels": {"app": "cache"},
        "app": "cache",
        "name": "cache",
        "name_2": "app",
        "mean": 2,
        "removed": 1,
        "last": stamp(fleet.now - HOUR).replace("Z", ".000Z"),
    }
    assert [type(row[column]) for column in ("ready", "stale", "removed")] == [bool, bool, int]


def test_an_empty_answer_keeps_its_columns(ask):
    assert ask("sql", "SELECT node, reason FROM rejects", "-o", "csv") == (0, "node,reason\n", "")


@pytest.mark.parametrize("saved", [codecs.BOM_UTF8 + b"SELECT 1 AS a;\r\n", "SELECT 1 AS a".encode("utf-16")])
def test_a_query_file_reads_as_windows_saves_it(ask, monkeypatch, saved):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(saved)))
    assert ask("sql", "-", "-o", "json").json == [{"a": 1}]


def test_no_statement_changes_anything(ask, fleet, request):
    def contents():
        return [rows(fleet.database, f"SELECT * FROM {table}") for table in metadata.tables]

    # A folder in which the database's own user could write.
    folder = (
        fleet.db.rpartition("/")[0]
        if fleet.database.is_sqlite
        else request.getfixturevalue("postgres").folder
    )
    file, before = f"{folder}/written", contents()
    for statement in WRITES:
        outcome = ask("sql", statement.format(file=file))
        assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1), statement
    assert "only reads" in ask("sql", "SELECT 1; SELECT 2").err
    assert contents() == before
    assert not os.path.exists(file)


def test_harmless_queries_are_not_refused(ask):
    for query in (
        "SELECT 'kube-system; DELETE', random()",
        "VALUES (1)",
        "explain SELECT * FROM containers",
        "/* a */ WITH RECURSIVE n(i) AS (SELECT 1) SELECT * FROM n; -- b",
    ):
        outcome = ask("sql", query)
        assert outcome.code == 0 and outcome.out, outcome.err


@pytest.mark.parametrize(
    ("query", "code", "words"),
    [
        ("SELECT * FROM pod", 1, "The store has pods, containers"),
        ("SELECT nope FROM pods", 1, "nope"),
        ("SELECT 'open", 1, "The query failed"),
        (" ", 2, "empty"),
        ("SELECT '\udcff'", 2, "not text"),
    ],
)
def test_a_wrong_query_gets_one_line(ask, query, code, words):
    outcome = ask("sql", query)
    assert (outcome.code, outcome.err.count("\n")) == (code, 1)
    assert words in outcome.err


def test_rows_come_before_the_query_ends_and_a_closed_pipe_is_quiet(fleet):
    endless = COUNTING.format(2 * 10**9, "i")
    command = [*PODCOURIER, "sql", endless, "--db", fleet.db, "-o", "json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()
    ) as process:
        assert [process.stdout.readline() for _ in range(2)] == [b"[\n", b'  {"i":1},\n']
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_long_query_shows_progress_on_a_terminal_and_ends_on_ctrl_c(fleet):
    screen, terminal = pty.openpty()
    command = [*PODCOURIER, "sql", COUNTING.format(2 * 10**9, "count(*)"), "--db", fleet.db]
    process = subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment())
    try:
        assert select.select([screen], [], [], 60)[0]
        assert b"Reading the store" in os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        process.kill()
        os.close(screen)
        os.close(terminal)
