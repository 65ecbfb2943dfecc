import threading
import time
from contextlib import closing
from types import SimpleNamespace

from sqlalchemy import text

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.supervisor import Supervisor, while_leading
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.errors import StoreUnavailable
from tests.support.programs import wait_until


def test_a_job_that_meets_a_bug_is_logged_and_starts_again(database, caplog):
    stop, starts = threading.Event(), []

    def feed(_):
        starts.append("started")
        if len(starts) == 1:
            raise KeyError("a bug")
        stop.set()

    while_leading(database, "feed", feed, Stats(), restart_s=0)(stop)
    assert len(starts) == 2
    assert "The feed job met a bug" in caplog.text and "KeyError" in caplog.text


def test_a_job_whose_write_the_database_refuses_logs_one_line_and_starts_again(database, caplog):
    stop, values = threading.Event(), [None, "valid"]

    def retention(_):
        with database.writing() as connection:
            connection.execute(text("INSERT INTO settings VALUES ('a', :value)"), {"value": values.pop(0)})
        stop.set()

    while_leading(database, "retention", retention, Stats(), restart_s=0)(stop)
    assert values == []
    [line] = caplog.text.splitlines()
    assert "The retention job failed" in line and "refused the data" in line


def test_a_job_that_keeps_failing_is_logged_once_and_shows_until_it_works(
    sqlite_database, caplog, monkeypatch
):
    stats, seen_at_start = Stats(), []
    # Time passes only in the run that works. Else a failing one that was held up would count as a recovery.
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() if len(seen_at_start) == 3 else 0)
    monkeypatch.setattr("podcourier.cloud.process.supervisor.time", clock)

    def retention(stop):
        seen_at_start.append(stats.problems["retention"])
        if len(seen_at_start) < 3:
            raise StoreUnavailable("No grant.")
        stop.wait()

    with Supervisor(threading.Event()) as threads:
        threads.start("retention", while_leading(sqlite_database, "retention", retention, stats, poll_s=0.2))
        wait_until(lambda: len(seen_at_start) == 3 and stats.problems["retention"] is None)
    assert seen_at_start == [None, "No grant.", "No grant."]
    assert caplog.text.count("The retention job is paused, and retries. No grant.") == 1


def test_a_job_that_cannot_open_its_lock_file_is_listed_as_failing(tmp_path):
    (tmp_path / "store.db.feed.lock").mkdir()
    stats = Stats()
    with (
        closing(open_store(str(tmp_path / "store.db"))) as database,
        Supervisor(threading.Event()) as threads,
    ):
        threads.start("feed", while_leading(database, "feed", lambda stop: stop.wait(), stats))
        wait_until(lambda: "store.db.feed.lock" in stats.problems.get("feed", ""))
