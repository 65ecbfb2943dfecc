"""The database goes away, and comes back as it was, older or empty."""

import sqlite3
import subprocess
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from podcourier.cloud.store.database import open_store
from tests.support.network.relay import Relay
from tests.support.network.subscriber import ROOT, fed_pods
from tests.support.programs import find_program, podcourier, wait_for_value, wait_until
from tests.support.scripted import ScriptedSite, ask


class SqliteBackup:
    def __init__(self, db):
        self._db, self._copy = db, f"{db}.backup"
        self._back_up(db, self._copy)

    def _back_up(self, source, target):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target, timeout=60)) as new:
            old.backup(new)

    def restore(self):
        self._back_up(self._copy, self._db)

    def restore_nothing(self):
        for suffix in ("-wal", "-shm", ""):
            Path(self._db + suffix).unlink(missing_ok=True)


class PostgresBackup:
    def __init__(self, db, server):
        self._server, self._name = server, db.rpartition("/")[2]
        self._dump = subprocess.run([find_program("pg_dump"), db], check=True, capture_output=True).stdout

    def restore(self):
        self._replace_with(self._dump)

    def restore_nothing(self):
        self._replace_with(b"")

    def _replace_with(self, dump):
        new = self._server.new_database()
        load = [find_program("psql"), "--set=ON_ERROR_STOP=1", new]
        subprocess.run(load, input=dump, check=True, capture_output=True)
        self._server.execute(f"DROP DATABASE {self._name} WITH (FORCE)")
        self._server.execute(f"ALTER DATABASE {new.rpartition('/')[2]} RENAME TO {self._name}")


def test_f18_an_idle_fleet_heals_a_store_that_is_restored_under_the_running_cloud(
    request, tmp_path, db, site, mosquitto, start_edge, start_cloud
):
    fleet = [site, ScriptedSite(tmp_path / "shop-2", "shop-2")]

    def fleet_converges():
        for each in fleet:
            each.converges(db)
            wait_for_value(lambda each=each: fed_pods(mosquitto.port, each.node), each.present())
            wait_for_value(lambda each=each: each.status()["backlog"], 0)

    for each in fleet:
        each.change("till", "scale", "old")
        start_edge(each)
    start_cloud(db)
    fleet_converges()
    backup = PostgresBackup(db, request.getfixturevalue("postgres")) if "://" in db else SqliteBackup(db)
    fleet[0].play("till", "new", remove=["old"])
    fleet[1].play(remove=["till", "scale", "old"])
    fleet_converges()

    backup.restore()
    fleet_converges()
    for each in fleet:
        each.arrives_whole(db)

    backup.restore_nothing()
    wait_until(lambda: _has_tables(db))
    fleet_converges()
    wait_for_value(lambda: ask(db, "SELECT state FROM nodes"), [("online",)] * 2)


def test_a_site_whose_data_the_database_refuses_holds_up_no_other_and_loses_nothing(
    tmp_path, db, site, start_edge, start_cloud
):
    def execute(statement):
        with closing(open_store(db)) as database, database.writing() as connection:
            connection.exec_driver_sql(statement)

    refused = ScriptedSite(tmp_path / "shop-2", "shop-2")
    refused.change("till", "scale")
    execute("CREATE UNIQUE INDEX one_pod ON pod_rows (node) WHERE node = 'shop-2'")
    cloud = start_cloud(db)
    start_edge(refused)
    start_edge(site)
    wait_for_value(lambda: ask(db, "SELECT DISTINCT node FROM rejects"), [("shop-2",)])
    site.play("till", "scale")
    site.arrives_whole(db)
    assert "Cannot use the database" not in cloud.log

    execute("DROP INDEX one_pod")
    refused.arrives_whole(db)


def _has_tables(db):
    return podcourier("sql", "--db", db, "SELECT * FROM nodes", check=False).returncode == 0


@pytest.mark.parametrize("how", ["crashes", "is cut off"])
def test_while_postgres_is_away_nothing_is_lost_and_no_node_is_marked_offline(
    how, postgres, site, mosquitto, start_edge, start_cloud, subscribe, cleanup
):
    db, wire = postgres.new_database(), subscribe(f"{ROOT}/up/{site.node}")
    cable = cleanup.enter_context(Relay(postgres.port))
    leave, come_back = (postgres.crash, postgres.start) if how == "crashes" else (cable.cut, cable.restore)
    start_edge(site)
    cloud = start_cloud(db.replace(f":{postgres.port}/", f":{cable.port}/"))
    site.play("till", "old")
    site.converges(db)

    leave()
    try:
        site.play("till")
        site.play("till", remove=["old"])
        cloud.wait_for_log("Cannot use the database")
        wait_for_value(lambda: site.status()["link"], "unanswered")
        assert site.status()["backlog"] >= 3
    finally:
        come_back()
    site.arrives_whole(db)
    cloud.wait_for_log("the database is back")
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), site.present())

    # The heartbeat is short, so that the outage outlasts three. A busy machine can then really silence the site.
    missed = ask(db, "SELECT * FROM node_history WHERE reason LIKE '%missed'")
    heard_at = [*(each.timestamp for each in list(wire.messages)), time.monotonic()]
    assert len(missed) <= sum(later - earlier > 2 for earlier, later in pairwise(heard_at))


def test_while_sqlites_disk_is_full_nothing_is_acknowledged_or_lost(
    tmp_path, site, mosquitto, mounts, start_edge, start_cloud
):
    folder = tmp_path / "disk"
    folder.mkdir()
    disk = mounts(f"mount -t tmpfs -o size=24m tmpfs {folder}")
    start_edge(site)
    cloud = start_cloud(folder / "store.db", inside=disk)
    site.play("till")
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), site.present())

    assert "No space left" in disk.run("cp", "/dev/zero", folder / "ballast").stderr
    # SQLite may free its log after the error. These pods need far more room than that gives.
    site.play(*(f"pod-{index}" for index in range(400)), message="x" * 4000)
    wait_until(lambda: site.status()["link"] in ("unanswered", "stuck"))
    cloud.wait_for_log("disk is full")
    assert site.status()["backlog"] >= 200

    disk.run("rm", folder / "ballast")
    wait_for_value(lambda: site.status()["backlog"], 0)
    cloud.stop()
    disk.run("cp", "-r", folder, tmp_path / "copy")
    site.arrives_whole(str(tmp_path / "copy" / "store.db"))
