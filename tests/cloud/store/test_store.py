import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib.resources import files
from typing import NamedTuple

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import select, text

from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import database_url, open_store, read_store
from podcourier.cloud.store.lists import among
from podcourier.cloud.store.schema import incident_tables, notify_tables, tables, views  # noqa: F401 - it declares tables.
from podcourier.errors import PodcourierError, UsageError
from podcourier_migrations import REVISIONS, VERSION_TABLE
from tests.support.samples.sites import FakeSite, record, removal, rows


def _time(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def _select(database, view, columns):
    with database.reading() as connection:
        return [tuple(row) for row in connection.execute(select(*(view.c[name] for name in columns.split())))]


def test_the_migrations_yield_the_declared_tables_and_views(database):
    scripts = ScriptDirectory(str(files("podcourier_migrations")))
    assert tuple(script.revision for script in scripts.walk_revisions())[::-1] == REVISIONS
    with database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        for table in (*views.ALL, *tables.metadata.tables.values()):
            assert list(connection.execute(text(f"SELECT * FROM {table.name}")).keys()) == table.c.keys()


def test_bulk_matches_columns_by_name_in_any_order(database):
    class Shuffled(NamedTuple):
        since: int
        state: str
        node: str

    class Setting(NamedTuple):
        value: str
        name: str

    with database.writing() as connection:
        bulk.insert(connection, tables.node_history_rows, [Shuffled(1500, "online", "shop")])
        for value in ("old", "new"):
            bulk.insert(connection, tables.settings, [Setting(value, "colour")], if_exists="update")
        read = bulk.rows_of_nodes(connection, tables.node_history_rows, tables.NodeHistoryRow, ["shop"])
    assert read == [tables.NodeHistoryRow("shop", "online", since=1500)]
    assert rows(database, "SELECT name, value FROM settings") == [("colour", "new")]


def test_the_containers_view_reads_each_field_of_a_container_row_under_its_name(database):
    FakeSite(database, "shop").report(record("web"))
    row = tables.ContainerRow("a", "b", "c", "d", "e", "f", 7, True, 9, "1970-01-01 00:01:00.000")
    with database.writing() as connection:
        connection.execute(tables.pod_rows.update().values(containers_json=json.dumps([row])))
    assert _select(database, views.containers, " ".join(row._fields)) == [row._replace(started_at=_time(60))]


def test_several_processes_may_create_one_store_at_once(db):
    with ThreadPoolExecutor() as pool:
        opened = list(pool.map(open_store, [db] * 4))
    assert rows(opened[0], f"SELECT * FROM {VERSION_TABLE}") == [(REVISIONS[-1],)]
    for database in opened:
        database.close()


def test_a_pods_columns(database):
    sent = record("web-78b86cd8d5-6vktk", uid="u1", restarts=2, labels={"app": "web"}, at=1000.5)
    sent["Status"] |= {"podIP": "10.1.0.7", "hostIP": "192.0.2.1", "future": {"field": [1]}}
    sent["Pod"]["spec"]["nodeName"] = "kube-1"
    sent["Pod"]["metadata"] |= {
        "creationTimestamp": "1970-01-01T01:01:00+01:00",
        "deletionTimestamp": "1970-01-01T00:02:00Z",
        "ownerReferences": [{"kind": "ReplicaSet", "name": "web-78b86cd8d5"}],
    }
    FakeSite(database, "shop").report(sent, now=2000)
    assert _select(database, views.pods, " ".join(views.pods.c.keys())) == [
        (
            *("shop", "u1", "default", "web-78b86cd8d5-6vktk", "web", "Running", "Terminating", True),
            *(_time(1000.5), 1, 1, 2, "10.1.0.7", "192.0.2.1", "kube-1"),
            *({"app": "web"}, _time(60), _time(120)),
            *(sent["Status"], _time(1000.5), _time(2000), "online", True, "off", None, "unknown", None),
        )
    ]


def test_times_and_json_work_with_the_databases_own_functions(database):
    FakeSite(database, "shop").report(record("web", labels={"app": "web"}), record("bare") | {"Pod": None})
    recent = "datetime('now', '-1 minute')" if database.is_sqlite else "now() - interval '1 minute'"
    query = f"""SELECT name, labels ->> 'app' FROM pods
        WHERE received_at > {recent} AND status_json ->> 'phase' = 'Running' AND ready AND NOT stale"""
    assert sorted(rows(database, query)) == [("bare", None), ("web", "web")]


def test_every_kind_of_container_has_a_row_even_before_it_has_a_status(database):
    sent = record("web", waiting="CrashLoopBackOff", restarts=4)
    sent["Status"]["containerStatuses"][0]["lastState"] = {"terminated": {"exitCode": 137}}
    sent["Status"]["initContainerStatuses"] = [
        {
            "name": "setup",
            "imageID": "sha256:1",
            "state": {"terminated": {"exitCode": 0, "reason": "Completed"}},
        },
        {"name": "proxy", "ready": True, "state": {"running": {"startedAt": "1970-01-01T00:01:00Z"}}},
    ]
    sent["Status"]["ephemeralContainerStatuses"] = [{"name": "debug", "image": "sh:1"}]
    sent["Pod"]["spec"]["initContainers"] = [{"name": "setup"}, {"name": "proxy", "restartPolicy": "Always"}]
    sent["Pod"]["spec"]["containers"].append({"name": "late", "image": "late:1"})
    FakeSite(database, "shop").report(sent)
    columns = "name kind image image_id state reason exit_code ready restarts started_at"
    assert sorted(_select(database, views.containers, columns)) == [
        ("app", "app", "shop/pos:1", None, "waiting", "CrashLoopBackOff", 137, False, 4, None),
        ("debug", "ephemeral", "sh:1", None, None, None, None, False, 0, None),
        ("late", "app", "late:1", None, None, None, None, False, 0, None),
        ("proxy", "sidecar", None, None, "running", None, None, True, 0, _time(60)),
        ("setup", "init", None, "sha256:1", "terminated", "Completed", 0, False, 0, None),
    ]


def test_ready_since_moves_only_when_ready_flips(database):
    site, seen = FakeSite(database, "shop"), []
    dated = record("web", at=50)
    dated["Status"]["conditions"][0]["lastTransitionTime"] = "1970-01-01T00:00:45Z"
    for sent in (
        record("web", at=10),
        record("web", at=20, restarts=1),
        record("web", at=30, waiting="Error"),
        dated,
    ):
        site.report(sent)
        seen += _select(database, views.pods, "ready_since")[0]
    assert seen == [_time(10), _time(10), _time(30), _time(45)]


@pytest.mark.parametrize("opening", [open_store, read_store])
def test_a_newer_store_is_refused_and_left_untouched(db, database, opening):
    FakeSite(database, "shop").report(record("web"))
    with database.writing() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(PodcourierError, match=r"format 9999, from a newer podcourier.*Upgrade"):
        opening(db)
    assert rows(database, f"SELECT version_num, name FROM {VERSION_TABLE}, pods") == [("9999", "web")]


def test_someone_elses_file_is_refused_and_left_untouched(tmp_path):
    with sqlite3.connect(tmp_path / "theirs.db") as theirs:
        theirs.execute("CREATE TABLE pods (name)")
    (tmp_path / "notes.txt").write_text("not a database, but long enough to be mistaken for one")
    for path in (tmp_path / "theirs.db", tmp_path / "notes.txt"):
        before = path.read_bytes()
        with pytest.raises(PodcourierError, match="Check --db"):
            open_store(str(path))
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    "wrong",
    [
        *("mysql://u:secret@h/d", "postgres://u:secret@h:port/d", "sqlite://", ":memory:"),
        *("postgres://u:p@secret@h/d", "postgres:/u:secret@h/d", "host=h password=secret"),
    ],
)
def test_a_wrong_db_is_named_without_its_password(wrong):
    with pytest.raises(UsageError, match="Give a path") as refusal:
        database_url(wrong)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("name", ["a?b.db", "a%20b.db", "a#b@c.db", "~nobody-here/a.db"])
def test_a_path_is_not_read_as_a_url(name):
    assert database_url(name).database == os.path.abspath(name)


def test_a_batch_and_a_list_may_be_longer_than_an_old_sqlite_has_variables(database):
    names = [f"pod-'{number}%s" for number in range(1200)]
    site = FakeSite(database, "shop")
    site.report(*map(record, names))
    with database.reading() as connection:
        found = select(views.pods.c.name).where(among(views.pods.c.name, names[1:]))
        assert sorted(connection.scalars(found)) == sorted(names[1:])
        others = select(views.history.c.id).where(~among(views.history.c.id, range(1, 1200)))
        assert connection.scalars(others).all() == [1200]
    site.report(*map(removal, names))
    assert rows(database, "SELECT count(*) FROM pods") == [(0,)]
