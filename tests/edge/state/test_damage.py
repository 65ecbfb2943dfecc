import asyncio
import json
import random
import shutil
import socket
import sqlite3
import time
from contextlib import closing

import pytest

from podcourier.edge.agent import EdgeSettings, run_edge, run_edge_once
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.state.database import STATE_FILE, open_state
from podcourier.edge.state.errors import StateDamaged, StateGone, translate_errors
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recovery import StateRecovery, set_aside
from podcourier.errors import PodcourierError
from podcourier.link.broker import Broker
from tests.support.samples.sites import pod, record

PAGE = 4096
FORMAT_NUMBER = (62, 63)  # A flip in these bytes cannot be told from a newer release's format.


def make_state(folder, undelivered, delivered=0):
    """Return the bytes of a new state file in `folder`."""
    with open_state(folder) as connection:
        fill(Outbox(connection, 10**9), undelivered, delivered)
    return (folder / STATE_FILE).read_bytes()


def fill(outbox, undelivered, delivered):
    outbox.add([record(f"pod-{number}", at=1) for number in range(delivered + undelivered)])
    outbox.mark_sent(delivered)
    outbox.acknowledge(delivered)


def run_sql(folder, statement):
    with closing(sqlite3.connect(folder / STATE_FILE, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def copies(folder):
    return [path.read_bytes() for path in sorted(folder.glob("state.db.damaged-?"))]


def flipped(content, at, mask=1):
    return content[:at] + bytes([content[at] ^ mask]) + content[at + 1 :]


@pytest.fixture
def settings(tmp_path):
    """An edge whose broker is down."""
    (tmp_path / "pods.json").write_text(json.dumps([pod("web")]))
    sources = SourceSettings(specs=(f"file:{tmp_path}/pods.json",))
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        broker = Broker.parse(f"mqtt://127.0.0.1:{not_listening.getsockname()[1]}")
        yield EdgeSettings(node="site", broker=broker, state_dir=tmp_path, sources=sources)


@pytest.mark.parametrize("bug", ["SELECT missing FROM outbox", "INSERT INTO pods VALUES ('uid', NULL)"])
def test_an_error_in_a_statement_is_no_damage(tmp_path, bug):
    with pytest.raises(sqlite3.Error), open_state(tmp_path) as connection, translate_errors():
        connection.execute(bug)


def test_a_bug_ends_the_agent_and_leaves_the_records_in_place(tmp_path, settings):
    make_state(tmp_path, undelivered=50)
    run_sql(tmp_path, "CREATE TRIGGER bug AFTER INSERT ON outbox BEGIN SELECT missing FROM pods; END")
    with pytest.raises(sqlite3.Error, match="no such column") as raised:
        asyncio.run(asyncio.wait_for(run_edge(settings, asyncio.Event()), 60))
    assert "is not damaged" in raised.value.__notes__[0]
    assert (run_sql(tmp_path, "SELECT count(*) FROM outbox"), copies(tmp_path)) == ([(50,)], [])


def test_tables_that_someone_altered_are_refused_and_left_in_place(tmp_path, settings):
    make_state(tmp_path, undelivered=50)
    run_sql(tmp_path, "ALTER TABLE outbox RENAME COLUMN past TO gone")
    with pytest.raises(PodcourierError, match="Another program has changed the tables"):
        asyncio.run(asyncio.wait_for(run_edge(settings, asyncio.Event()), 60))
    assert (run_sql(tmp_path, "SELECT count(*) FROM outbox"), copies(tmp_path)) == ([(50,)], [])


@pytest.mark.parametrize("statement", ["ANALYZE", "VACUUM", "CREATE INDEX by_uid ON outbox (uid)"])
def test_harmless_maintenance_is_no_damage(tmp_path, statement):
    make_state(tmp_path, undelivered=3)
    run_sql(tmp_path, statement)
    with open_state(tmp_path) as connection:
        assert Outbox(connection, 10**9).counters.held == 3


def damaged_versions(content):
    rng = random.Random(0)
    for at in set(range(100)) - set(FORMAT_NUMBER):
        yield from (flipped(content, at, mask) for mask in (1, 128))
    used = [at for at in range(100, len(content)) if content[at]]
    for at in rng.sample([at for at in used if at < PAGE], 200) + rng.sample(used, 100):
        yield flipped(content, at, 1 << rng.randrange(8))
    for at in range(50, len(content), 1000):
        yield content[:at]
        yield content[:at] + rng.randbytes(512) + content[at + 512 :]


def test_a_corrupt_file_either_works_or_counts_as_damaged(tmp_path):
    found = 0
    for content in damaged_versions(make_state(tmp_path, undelivered=3, delivered=1)):
        (tmp_path / STATE_FILE).write_bytes(content)
        try:
            with open_state(tmp_path) as connection:
                outbox = Outbox(connection, 10**9)
                outbox.pods()
                outbox.add([record("pod-1", at=2)])
                outbox.start_new_stream(None)
                assert outbox.oldest(10**9, 100) and outbox.has_past() and list(outbox.newest_records(0))
        except StateDamaged:
            found += 1
            set_aside(tmp_path)
    assert found > 300


def test_a_column_name_that_is_corrupted_under_the_agent_is_damage(tmp_path):
    content = make_state(tmp_path, undelivered=3)
    with pytest.raises(StateDamaged, match="its tables"), open_state(tmp_path) as connection:
        (tmp_path / STATE_FILE).write_bytes(content.replace(b"restated INTEGER", b"sestated INTEGER"))
        connection.execute("PRAGMA shrink_memory")
        connection.execute("PRAGMA writable_schema = RESET")  # Makes SQLite read the schema again.
        Outbox(connection, 10**9).oldest_time()


DAMAGE = {
    "header": lambda content: bytes(100) + content[100:],
    "schema": lambda content: content.replace(b"CREATE", b"BREATE"),
    "counters": lambda content: content.replace(b"must_restate", b"dust_restate"),
    "first pages": lambda content: bytes(4 * PAGE) + content[4 * PAGE :],
    "truncated": lambda content: content[: len(content) // 2],
}


def damage_and_set_aside(folder, kind, **records):
    (folder / STATE_FILE).write_bytes(content := DAMAGE[kind](make_state(folder, **records)))
    set_aside(folder)
    assert not (folder / STATE_FILE).exists()
    return content


@pytest.mark.parametrize("later_kind", DAMAGE)
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_copy_with_undelivered_records_outlasts_empty_ones(tmp_path, kind, later_kind):
    valuable = damage_and_set_aside(tmp_path, kind, undelivered=80)
    assert b"pod-" in valuable  # The first half of a smaller file holds only empty tables.
    for _ in range(4):
        damage_and_set_aside(tmp_path, later_kind, undelivered=0, delivered=80)
    assert valuable in copies(tmp_path)
    assert len(copies(tmp_path)) == 3


def test_of_four_copies_the_one_with_the_fewest_records_goes_and_of_equals_the_oldest(tmp_path):
    made = [damage_and_set_aside(tmp_path, "header", undelivered=count) for count in (50, 2, 2, 2, 0, 1)]
    assert copies(tmp_path) == [made[3], made[2], made[0]]


def test_a_copy_that_cannot_be_read_is_kept_and_does_not_stop_the_recovery(tmp_path):
    made = [damage_and_set_aside(tmp_path, "header", undelivered=0) for _ in range(3)]
    (tmp_path / "state.db.damaged-3-wal").mkdir()  # Reading it fails even for root, as on a bad sector.
    newest = damage_and_set_aside(tmp_path, "header", undelivered=1)
    assert copies(tmp_path) == [newest, made[2], made[0]]


@pytest.mark.parametrize("undelivered", [0, 50])
def test_a_killed_agents_copy_is_judged_by_the_end_of_its_wal(tmp_path, undelivered):
    for _ in range(3):
        damage_and_set_aside(tmp_path, "header", undelivered=1)
    (running := tmp_path / "running").mkdir()
    with open_state(running) as connection:
        outbox = Outbox(connection, 10**9)
        for _ in range(60):
            outbox.add([record("web", at=1)])
        connection.execute("PRAGMA wal_checkpoint(RESTART)")  # Leaves outdated frames behind the next ones.
        outbox.mark_sent(60 - undelivered)
        outbox.acknowledge(60 - undelivered)
        shutil.copytree(running, tmp_path, dirs_exist_ok=True)
    assert bool(set_aside(tmp_path)) == (tmp_path / "state.db.damaged-1-wal").exists() == bool(undelivered)


def test_the_delay_grows_while_damage_recurs_and_resets_after_a_quiet_time(tmp_path):
    recovery = StateRecovery(tmp_path)
    delays = [recovery.recover(StateGone("gone"), now) for now in (*range(10), 1000)]
    assert delays[0] == delays[-1] == 0
    assert 1 <= delays[1] <= 2 and 30 <= delays[-2] <= 60


def _run_while_each_new_state_is_deleted(folder, agent, times):
    """Return when each was deleted."""

    async def run():
        task, deleted_at = asyncio.create_task(agent), []
        while len(deleted_at) < times and not task.done():
            if (folder / STATE_FILE).exists():
                for path in folder.glob("state.db*"):
                    path.unlink()
                deleted_at.append(time.monotonic())
            await asyncio.sleep(0)
        if task.done():
            task.result()
        return deleted_at

    return asyncio.run(asyncio.wait_for(run(), 60))


def test_the_agent_waits_when_the_state_is_lost_again(tmp_path, settings):
    *_, second, third = _run_while_each_new_state_is_deleted(tmp_path, run_edge(settings, asyncio.Event()), 3)
    assert third - second >= 1


def test_a_single_run_gives_up_when_the_state_is_lost_again(tmp_path, settings):
    with pytest.raises(PodcourierError, match="lost twice"):
        _run_while_each_new_state_is_deleted(tmp_path, run_edge_once(settings, asyncio.Event(), 60), 3)
