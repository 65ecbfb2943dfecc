import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from podcourier.edge.state.checksums import decode_value
from podcourier.edge.state.counters import read_counters
from podcourier.edge.state.database import STATE_FILE, open_state, read_state
from podcourier.edge.state.errors import DiskFault
from podcourier.edge.state.migrations import MIGRATIONS, read_pragma
from podcourier.edge.state.outbox import Outbox
from podcourier.errors import PodcourierError
from tests.formats import RELEASED


def add_column(connection):
    connection.execute("ALTER TABLE outbox ADD COLUMN boot TEXT NOT NULL DEFAULT 'unknown'")


def add_table(connection):
    connection.execute("CREATE TABLE boots AS SELECT DISTINCT boot FROM outbox")


LATER = (*MIGRATIONS, add_column, add_table)


@pytest.fixture
def released(tmp_path):
    """The state folder of release 0.1.0, with five undelivered records."""
    return shutil.copytree(RELEASED / "0.1.0" / "sqlite" / "edge", tmp_path / "edge")


def _files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def _format_and_dump(folder):
    with closing(sqlite3.connect(folder / STATE_FILE)) as connection:
        return read_pragma(connection, "user_version"), list(connection.iterdump())


def test_the_state_of_0_1_0_gets_an_empty_list_of_runs_and_keeps_the_rest(released):
    def content(migrations):
        with open_state(released, migrations) as connection:
            [(ledger,)] = connection.execute("SELECT fields FROM ledger")
            records = [
                connection.execute(f"SELECT * FROM {table}").fetchall() for table in ("outbox", "pods")
            ]
            return read_pragma(connection, "user_version"), decode_value(ledger), records

    version, counters, records = content(MIGRATIONS[:1])
    assert (version, counters["held"]) == (1, 5)
    assert content(MIGRATIONS[:2]) == (2, counters | {"runs": []}, records)


def test_an_older_file_gets_each_step_once_and_keeps_its_records(released):
    with open_state(released) as connection:
        before = Outbox(connection, 10**9).oldest(10**9, 100)
    for _ in range(2):
        with open_state(released, LATER) as connection:
            assert read_pragma(connection, "user_version") == len(MIGRATIONS) + 2
            assert connection.execute("SELECT * FROM boots").fetchall() == [("unknown",)]
            assert Outbox(connection, 10**9).oldest(10**9, 100) == before
    assert len(before) == 5


@pytest.mark.parametrize("migrations", [MIGRATIONS, LATER])
def test_a_new_file_equals_a_migrated_one(released, tmp_path, migrations):
    def layout(folder):
        with open_state(folder, migrations) as connection:
            schema = [
                str(row).replace(" ", "") for row in connection.execute("SELECT sql FROM sqlite_master")
            ]
            pragmas = ("user_version", "schema_version", "application_id", "auto_vacuum", "journal_mode")
            return schema, [connection.execute(f"PRAGMA {name}").fetchone() for name in pragmas]

    assert layout(tmp_path) == layout(released)


def test_a_kill_half_way_leaves_the_last_format_whole(released, tmp_path):
    def killed(connection):
        add_table(connection)
        connection.execute("DELETE FROM outbox")
        connection.execute("INSERT INTO boots VALUES (zeroblob(3000000))")  # More than the cache holds.
        os.kill(os.getpid(), signal.SIGKILL)

    def run():
        with open_state(released, (*MIGRATIONS, add_column, killed)):
            pass

    expected = shutil.copytree(released, tmp_path / "expected")
    with open_state(expected, LATER[:-1]):
        pass
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    with open_state(released, LATER[:-1]):
        pass
    assert _format_and_dump(released) == _format_and_dump(expected)
    with open_state(released, LATER) as connection:
        assert Outbox(connection, 10**9).counters.held == 5


def test_a_full_disk_half_way_is_no_damage_and_changes_nothing(released):
    def fills_the_disk(connection):
        add_column(connection)
        connection.execute("PRAGMA max_page_count = 1")  # SQLite raises this to the present size.
        connection.execute("UPDATE outbox SET boot = zeroblob(100000)")

    with open_state(released):
        pass
    before = _format_and_dump(released)
    with pytest.raises(DiskFault, match="disk is full"), open_state(released, (*MIGRATIONS, fills_the_disk)):
        pass
    assert _format_and_dump(released) == before


def test_a_step_with_a_bug_is_no_damage_and_changes_nothing(released):
    def faulty(connection):
        connection.execute("DELETE FROM outbox")
        add_table(connection)

    with open_state(released):
        pass
    before = _format_and_dump(released)
    with pytest.raises(sqlite3.Error, match="no such column"), open_state(released, (*MIGRATIONS, faulty)):
        pass
    assert _format_and_dump(released) == before


def test_a_step_may_not_commit(tmp_path):
    steps = (*MIGRATIONS, lambda connection: connection.executescript("CREATE TABLE boots (boot)"))
    with pytest.raises(AssertionError, match="commits by itself"), open_state(tmp_path, steps):
        pass


@pytest.mark.parametrize("opener", [open_state, read_state])
def test_a_migrated_file_is_refused_by_the_release_before(released, opener):
    with open_state(released, LATER):
        pass
    before = _files(released)
    with pytest.raises(PodcourierError, match="from a newer podcourier"), opener(released):
        pass
    assert _files(released) == before


def test_a_reader_sees_an_older_file_in_the_current_format_and_leaves_it(released):
    before = _files(released)
    with read_state(released, LATER) as connection:
        assert connection.execute("SELECT * FROM boots").fetchall() == [("unknown",)]
        assert read_counters(connection).held == 5
    assert _files(released) == before


def test_a_reader_sees_what_an_older_running_agent_has_written(released):
    with open_state(released) as running:
        Outbox(running, 10**9).add([{"UID": "new"}])
        with read_state(released, LATER) as connection:
            assert read_counters(connection).held == 6
        assert read_pragma(running, "user_version") == len(MIGRATIONS)


def test_a_file_that_has_no_tables_yet_reads_as_empty(tmp_path):
    (tmp_path / STATE_FILE).touch()
    with read_state(tmp_path) as connection:
        assert read_counters(connection) is None
