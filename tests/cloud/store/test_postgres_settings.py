"""Postgres as others set it up: its settings, its encoding, several hosts, and a pooler in front."""

import secrets
import subprocess
from contextlib import closing

import psycopg
import pytest

from podcourier.cloud.store.database import Database, database_url, open_store, read_store
from podcourier.cloud.store.errors import StoreUnavailable
from podcourier.cloud.store.schema.version import weaknesses
from podcourier.lookup import PodIndex
from tests.support.network.pooler import PgBouncer
from tests.support.network.ports import free_port
from tests.support.network.relay import Relay
from tests.support.programs import find_program
from tests.support.samples.sites import FakeSite, record, rows


def _new_database(postgres, setting=None, encoding="UTF8"):
    name = f"test_{secrets.token_hex(4)}"
    postgres.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    if setting:
        postgres.execute(f"ALTER DATABASE {name} SET {setting}")
    return postgres.url(name)


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("synchronous_commit", "off", "on"),
        ("synchronous_commit", "remote_apply", "remote_apply"),
        ("default_transaction_isolation", "serializable", "read committed"),
        ("DateStyle", "German", "ISO, DMY"),
    ],
)
def test_a_write_runs_with_the_settings_that_it_needs(postgres, name, theirs, ours):
    db = _new_database(postgres, f"{name} = '{theirs}'")
    with closing(Database(db)) as database, database.writing() as connection:
        assert connection.exec_driver_sql(f"SHOW {name.removeprefix('default_')}").scalar() == ours


def test_no_store_is_made_in_a_database_that_lacks_some_characters(postgres):
    with pytest.raises(StoreUnavailable, match=r"LATIN1.*ENCODING 'UTF8'"):
        open_store(_new_database(postgres, encoding="LATIN1"))


@pytest.fixture(scope="module")
def dump(postgres):
    """Of an empty store."""
    db = postgres.new_database()
    open_store(db).close()
    return subprocess.run([find_program("pg_dump"), db], check=True, capture_output=True).stdout


@pytest.mark.parametrize(("encoding", "stored"), [("LATIN1", "é?"), ("WIN1252", "é?"), ("SQL_ASCII", "é☃")])
def test_a_store_that_exists_in_another_encoding_holds_up_no_site(postgres, dump, encoding, stored):
    db = _new_database(postgres, encoding=encoding)
    subprocess.run([find_program("psql"), db], input=dump, check=True, capture_output=True)
    with closing(open_store(db)) as database:
        FakeSite(database, "shop").report(record("web", labels={"sign": "é☃"}), {"UID": "☃"})
        assert rows(database, "SELECT labels ->> 'sign' FROM pods") == [(stored,)]
        assert (
            rows(database, "SELECT count(*) FROM history UNION ALL SELECT count(*) FROM rejects")
            == [(1,)] * 2
        )
        with database.reading() as connection:
            assert any(encoding in each for each in weaknesses(connection)) == ("?" in stored)


@pytest.mark.parametrize(
    ("given", "hosts", "ports"),
    [
        ("postgres://u:p%2C@a:1,b,[::1]:3/d", "a,b,::1", "1,5432,3"),
        ("postgresql://a,b/d?sslmode=require", "a,b", None),
        ("postgres://a,b/d?port=6", "a,b", "6,6"),
        ("postgres://u@%2Frun%2Fpostgresql/d", "/run/postgresql", None),
        ("postgres:///d?host=a,b&port=1,2", "a,b", "1,2"),
    ],
)
def test_a_url_is_read_as_libpq_reads_it(given, hosts, ports):
    url = database_url(given)
    assert (url.query["host"], url.query.get("port"), url.database) == (hosts, ports, "d")


def test_of_several_hosts_the_one_that_answers_is_used_and_the_password_is_not_shown(postgres):
    db = postgres.new_database().replace("@", f":secret@127.0.0.1:{free_port()},")
    with closing(open_store(db)) as database, closing(read_store(db)) as reader:
        FakeSite(database, "shop").report(record("web"))
        assert rows(reader, "SELECT name FROM pods") == [("web",)]
        assert "secret" not in str(database) and str(postgres.port) in str(database)


def test_of_several_hosts_a_writer_takes_none_that_is_read_only(postgres):
    db = _new_database(postgres, "default_transaction_read_only = on")
    with Relay(postgres.port) as first, pytest.raises(StoreUnavailable, match="session is read-only"):
        open_store(db.replace("@", f"@127.0.0.1:{first.port},"))


def test_commands_leave_nothing_in_a_poolers_session(postgres, tmp_path):
    db = postgres.new_database()
    state = (
        "SELECT name, setting FROM pg_settings UNION ALL SELECT name, statement FROM pg_prepared_statements"
    )
    running = record("web")
    running["Status"]["podIP"] = "10.0.0.1"
    with (
        closing(PgBouncer(tmp_path, postgres, "transaction", "default_pool_size = 1")) as pooler,
        psycopg.connect(pooler.url(db), autocommit=True, application_name="other") as other,
    ):
        before = other.execute(state).fetchall()
        with closing(open_store(pooler.url(db))) as writer:
            FakeSite(writer, "shop").report(running)
        with PodIndex(pooler.url(db)) as index:
            assert {index.lookup("uid", pod_ip="10.0.0.1") for _ in range(10)} == {"uid-web"}
        assert other.execute(state).fetchall() == before


@pytest.mark.parametrize(
    "settings", ["", "server_round_robin = 1\nmin_pool_size = 2"], ids=["reuse", "in turn"]
)
@pytest.mark.parametrize("mode", ["transaction", "statement", "session"])
def test_the_cloud_takes_a_pooler_only_in_session_mode(postgres, tmp_path, mode, settings):
    with (
        closing(PgBouncer(tmp_path, postgres, mode, settings)) as pooler,
        closing(Database(pooler.url(postgres.url()), needs_sessions=True)) as database,
    ):
        if mode == "session":
            assert rows(database, "SELECT 1") == [(1,)]
            return
        for _ in range(5):  # The pool grows meanwhile.
            with pytest.raises(StoreUnavailable, match=r"pooler in transaction mode|statement pooling"):
                rows(database, "SELECT 1")
