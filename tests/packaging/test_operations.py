"""The commands of docs/guides/operations.md, beside a running cloud and a running edge."""

import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from podcourier.cloud.store.database import open_store, read_store
from tests.support.manual import blocks, sections
from tests.support.programs import SEARCH_PATH, Process, environment, find_program, wait_for_value
from tests.support.samples.files import save
from tests.support.samples.sites import DAY, FakeSite, pod, record, removal, rows

STEPS = {title: blocks(text, "sh") for title, text in sections("guides/operations.md").items()}
PRESENT = "SELECT name, restarts FROM pods WHERE NOT stale ORDER BY name"
WEB_HISTORY = "SELECT restarts FROM history WHERE name = 'web' ORDER BY id"


class Operator:
    """A shell with the variables that the page assumes."""

    def __init__(self, folder, broker):
        self.folder = folder
        self.variables = {
            "PATH": f"{Path(sys.executable).parent}:{SEARCH_PATH}",
            "PODCOURIER_BROKER": broker.url,
        }
        self.clouds = []

    def use(self, db):
        self.variables["PODCOURIER_DB"] = db

    def run(self, script):
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.folder,
            env=environment(**self.variables),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start_cloud(self, command="podcourier cloud"):
        log_path = self.folder / f"cloud-{len(self.clouds)}.log"
        self.clouds.append(Process(["sh", "-c", f"exec {command}"], log_path, env=self.variables))
        self.clouds[-1].wait_for_log("listening")
        return self.clouds[-1]


@pytest.fixture
def operator(tmp_path, mosquitto):
    shell = Operator(tmp_path, mosquitto)
    yield shell
    for cloud in shell.clouds:
        cloud.kill()
    assert not [cloud.log for cloud in shell.clouds if "Traceback" in cloud.log]


@pytest.fixture
def show(tmp_path, mosquitto, start):
    """Start an edge. `show(web=2)` leaves its site with one pod, which has restarted twice."""
    path = tmp_path / "pods.json"

    def show_pods(**restarts):
        save(path, [pod(name, restarts=count) for name, count in restarts.items()])

    show_pods(web=0, old=0)
    flags = [
        f"--source=file:{path}",
        "--interval=100ms",
        "--heartbeat=2s",
        f"--state-dir={tmp_path / 'state'}",
    ]
    start("edge", "--node=shop", f"--broker={mosquitto.url}", *flags)
    return show_pods


def test_a_restore_keeps_the_history_of_the_backup_and_the_present_heals(operator, show, db, database):
    kind = "SQLite" if database.is_sqlite else "Postgres"
    find_program("sqlite3" if database.is_sqlite else "pg_dump")
    back_up, restore = STEPS[f"Back up and restore {kind}"]
    operator.use(db)
    cloud = operator.start_cloud()
    wait_for_value(lambda: rows(database, PRESENT), [("old", 0), ("web", 0)])
    operator.run(back_up)
    for restarts in (1, 2):
        show(web=restarts, new=0)
        wait_for_value(lambda: rows(database, PRESENT), [("new", 0), ("web", restarts)])

    database.close()
    cloud.kill()  # It leaves SQLite's log behind, which must not be replayed into the restored file.
    operator.run(restore)
    assert rows(database, "SELECT name, restarts FROM pods ORDER BY name") == [("old", 0), ("web", 0)]

    operator.start_cloud()
    wait_for_value(lambda: rows(database, PRESENT), [("new", 0), ("web", 2)])
    assert rows(database, WEB_HISTORY) == [(0,), (2,)]


def test_a_postgres_backup_fills_a_new_database(operator, postgres):
    back_up, restore = STEPS["Back up and restore Postgres"]
    old, new = postgres.new_database(), postgres.new_database()
    with closing(open_store(old)) as database:
        FakeSite(database, "shop").report(record("web", restarts=3))
    operator.use(old)
    operator.run(back_up)

    operator.use(new)
    operator.run(restore)
    with closing(read_store(new)) as database:
        assert rows(database, WEB_HISTORY) == [(3,)]


def test_retention_keeps_ninety_days_and_what_ran_at_the_cut_off(operator, db, database):
    keep_90_days, busiest_pods = STEPS["Retention"]
    site, now = FakeSite(database, "shop"), time.time()
    site.report(record("web", restarts=0), record("old"), now=now - 200 * DAY)
    site.report(record("web", restarts=1), removal("old"), now=now - 100 * DAY)
    site.report(record("web", restarts=2), now=now - 60 * DAY)
    site.report(record("web", restarts=3), record("new"), now=now)

    operator.use(db)
    operator.start_cloud(keep_90_days)
    wait_for_value(lambda: rows(database, WEB_HISTORY), [(1,), (2,), (3,)])
    table = [line.split() for line in operator.run(busiest_pods).splitlines()]
    assert table == [["NODE", "NAME", "CHANGES"], ["shop", "web", "3"], ["shop", "new", "1"]]


def test_a_group_stores_each_change_once_while_its_members_die_in_turn(operator, show, postgres):
    db = postgres.new_database()
    operator.use(db)
    members = [operator.start_cloud(*STEPS["Scale out"]) for _ in range(3)]

    with closing(read_store(db)) as database:
        wait_for_value(lambda: rows(database, WEB_HISTORY), [(0,)])
        for restarts in range(1, 7):
            if restarts in (3, 5):
                members.pop(0).kill()
            show(web=restarts)
            wait_for_value(lambda: rows(database, WEB_HISTORY), [(count,) for count in range(restarts + 1)])
