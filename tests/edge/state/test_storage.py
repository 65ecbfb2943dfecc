"""The outbox moves to memory and back. `tests/system/faults/test_full_disk.py` uses a disk that is really full."""

import pytest

from podcourier.edge.pods.captured import CrashLog
from podcourier.edge.state import storage as storage_module
from podcourier.edge.state.database import STATE_FILE, open_state
from podcourier.edge.state.errors import DiskFault
from podcourier.edge.state.lock import locked
from podcourier.edge.state.logs.budget import LogDay
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import Recorder
from podcourier.edge.state.storage import open_storage
from tests.support.samples.sites import record, removal


@pytest.fixture
def refusing(tmp_path):
    """A storage with two changes on its disk, whose last write has failed."""
    with locked(tmp_path) as lock_file, open_storage(tmp_path, 10**9, lock_file) as storage:
        storage.outbox.add([record("till", at=1), record("scale", at=1)])
        storage._disk.execute("PRAGMA query_only = true")
        with pytest.raises(DiskFault):
            storage.outbox.save()
        yield storage


@pytest.mark.parametrize("file", ["kept", "deleted", "damaged"])
def test_the_file_comes_to_equal_the_copy(refusing, tmp_path, file):
    refusing.keep_writable(0)
    outbox = refusing.outbox
    outbox.mark_sent(1)
    outbox.acknowledge(1)
    outbox.add([record("scale", at=2, restarts=1)])
    assert refusing.is_in_memory and refusing.unsaved(0)[1:] == (2, 0, 1, 1)
    expected = outbox.oldest(10**9, 10), outbox.pods()
    if file != "kept":
        for path in tmp_path.iterdir():
            path.unlink()
    if file == "damaged":
        (tmp_path / STATE_FILE).write_bytes(b"not a database" * 100)

    for now in (10, 20):
        refusing.keep_writable(now)
    assert (refusing.error, refusing.unsaved(0)) == (None, None)
    with open_state(tmp_path) as connection:
        saved = Outbox(connection, 10**9)
        assert (saved.oldest(10**9, 10), saved.pods(), saved.counters) == (*expected, outbox.counters)


def test_a_backlog_that_is_too_large_stays_on_the_disk_and_a_loss_is_still_counted(refusing, monkeypatch):
    monkeypatch.setattr(storage_module, "_LARGEST_BACKLOG_TO_COPY", 100)
    refusing.keep_writable(0)
    assert refusing.error and not refusing.is_in_memory
    unsaved = refusing.unsaved(buffered=3)
    assert (unsaved.backlog, unsaved.at_risk, unsaved.sent_id) == (5, 3, None)


def test_a_large_backlog_loses_nothing_by_moving_to_memory(refusing, monkeypatch):
    monkeypatch.setattr(storage_module, "_GROWTH_IN_MEMORY", refusing.outbox.counters.change_bytes - 1)
    refusing.keep_writable(0)
    refusing.outbox.add([record("till", at=2)])
    assert (refusing.outbox.counters.held, refusing.outbox.counters.dropped) == (3, 0)
    refusing.outbox.add([record("till", at=3), record("till", at=4)])
    assert refusing.outbox.counters.dropped


def test_the_room_that_a_failed_write_took_is_given_back(refusing, tmp_path):
    wal = tmp_path / f"{STATE_FILE}-wal"
    assert wal.stat().st_size
    refusing.keep_writable(0)
    assert refusing.is_in_memory and not wal.exists()


def test_logs_and_their_days_count_go_through_memory_to_the_file(refusing, tmp_path):
    refusing.keep_writable(0)
    recorder = Recorder(refusing.outbox)
    recorder.capture([CrashLog("uid-till", "app", "#0", "last lines")], 1)
    recorder.write()
    assert refusing.is_in_memory
    refusing.keep_writable(10)
    with open_state(tmp_path) as connection:
        saved = Outbox(connection, 10**9)
        assert [each.log["Text"] for each in saved.oldest_logs(10)] == ["last lines"]
        assert LogDay(*saved.counters.log_day).used == len("last lines")
        assert saved.logged_runs() == {("uid-till", "app", "#0")}
        saved.add([removal("till", at=2)])
        assert (saved.logged_runs(), saved.counters.logs_held) == (set(), 1)
