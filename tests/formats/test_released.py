import json
import shutil
import sqlite3
from contextlib import closing

import psycopg
import pytest

from podcourier import __version__
from podcourier.cloud.store.database import open_store
from podcourier.edge.state.database import STATE_FILE, open_state
from podcourier.edge.state.migrations import MIGRATIONS
from tests.formats import RELEASED, content
from tests.support.network.ports import free_port
from tests.support.pair import Pair
from tests.support.programs import podcourier
from tests.support.samples.sites import assess


@pytest.fixture(params=sorted(folder.name for folder in RELEASED.iterdir()))
def released(request, db, tmp_path):
    """A copy of what a release stored, with its store in `db`."""
    kind = "postgres" if db.startswith("postgres") else "sqlite"
    folder = shutil.copytree(RELEASED / request.param / kind, tmp_path / "released")
    if kind == "sqlite":
        shutil.copy(folder / "store.db", db)
    else:
        with psycopg.connect(db) as connection:
            connection.execute((folder / "store.sql").read_text())
    return folder


def test_this_version_has_its_folder():
    assert (RELEASED / __version__).is_dir(), "run `python -m tests.formats`"


def test_a_released_store_opens_with_every_row_and_column(db, released):
    with closing(open_store(db)) as database:
        now = content(database)
    for view, then in json.loads((released / "content.json").read_text()).items():
        kept = [{column: row[column] for column in then[0]} for row in now[view]]
        assert sorted(kept, key=str) == sorted(then, key=str)


def test_a_released_store_is_judged_and_keeps_every_row(db, released):
    with closing(open_store(db)) as database:
        assess(database)
        now = content(database)
    then = json.loads((released / "content.json").read_text())
    for view in ("pods", "history"):
        kept = [
            {column: row[column] for column in ("uid", "status_json", "received_at")} for row in then[view]
        ]
        assert sorted(kept, key=str) == sorted(
            ({key: row[key] for key in kept[0]} for row in now[view]), key=str
        )
    assert all(row["images"] for row in now["history"] if not row["removed"])
    names = {(row["node"], row["workload"]) for row in then["pods"]}
    assert {(row["node"], row["workload"]) for row in now["workloads"]} == names
    assert {
        (row["node"], row["workload"]) for row in now["workload_history"] if row["until"] is None
    } == names


def test_a_released_edge_delivers_its_backlog_once_and_in_its_own_stream(db, released):
    with closing(open_store(db)) as database, open_state(released / "edge") as disk:
        pair = Pair(disk, database)
        stream = pair.outbox.counters.stream
        assert (pair.outbox.counters.held, set(pair.recorder.pods)) == (5, {"uid-web", "uid-printer"})
        pair.settle()
        assert (pair.outbox.counters.stream, pair.outbox.counters.dropped) == (stream, 0)
        assert pair.rows("SELECT name, status FROM history WHERE node = 'site' ORDER BY id") == [
            *(("web", "Running"), ("cache", "Running"), ("web", "Error"), ("cache", "Removed")),
            *(("web", "CrashLoopBackOff"), ("web", "Running"), ("printer", "Running")),
        ]
        assert pair.rows("SELECT name, restarts FROM pods WHERE node = 'site' ORDER BY name") == [
            ("printer", 0),
            ("web", 1),
        ]


@pytest.mark.parametrize("command", ["status", "edge"])
def test_a_newer_edge_state_is_refused_and_left_untouched(tmp_path, command):
    folder = shutil.copytree(RELEASED / __version__ / "sqlite" / "edge", tmp_path / "edge")
    with closing(sqlite3.connect(folder / STATE_FILE)) as state:
        state.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    before = (folder / STATE_FILE).read_bytes()
    (tmp_path / "pods.json").write_text("[]")
    flags = ["--source", f"file:{tmp_path}/pods.json", "--broker", f"mqtt://127.0.0.1:{free_port()}"]
    flags = ["--node", "site", *flags] if command == "edge" else []
    done = podcourier(command, "--state-dir", folder, *flags, check=False)
    assert done.returncode == 1
    assert f"format {len(MIGRATIONS) + 1}, from a newer podcourier" in done.stderr
    assert {path.name: path.read_bytes() for path in folder.glob("state*")} == {STATE_FILE: before}
