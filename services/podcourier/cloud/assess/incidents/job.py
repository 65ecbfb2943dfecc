"""Runs the tracker of incidents: soon after a change is announced, and twice a second for what is due."""

import threading
import time
from contextlib import ExitStack
from queue import SimpleQueue

from podcourier.cloud.assess.incidents.decide.cloud import JOB
from podcourier.cloud.assess.incidents.members import Members, problems_of
from podcourier.cloud.assess.incidents.tracker import Tracker
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.throttle import pauses_after
from podcourier.cloud.store.changes import Changed, Changes
from podcourier.cloud.store.database import Database

_TICK_S = 0.5  # Changes that arrive within one tick share a transaction.
_SEARCH_EVERY_S = 2.0
# The pause is at least this many times a search's time, which grows with the fleet.
_SEARCH_PAUSE_FACTOR = 200
_LONGEST_SEARCH_PAUSE_S = 30.0
_WORK_PAUSE_FACTOR = 4  # However much changes, the tracker takes no more than a fifth of a core.
_PART = "sites' incidents"


def keep_tracking(
    database: Database,
    alert_after: float,
    changes: Changes,
    stats: Stats,
    members: Members | None,
    stop: threading.Event,
) -> None:
    tracker = Tracker(database, alert_after, time.time(), store_failed=bool(stats.problems.get(JOB)))
    announced: SimpleQueue[Changed] = SimpleQueue()
    next_tick = next_search = 0.0
    with changes.listening(announced.put), ExitStack() as leaving:
        leaving.callback(stats.problems.pop, _PART, None)
        while not stop.wait(0 if tracker.has_work else max(next_tick - time.monotonic(), 0)):
            if (started := time.monotonic()) >= next_search:
                tracker.search(time.time())
                pause = (time.monotonic() - started) * _SEARCH_PAUSE_FACTOR
                next_search = time.monotonic() + min(max(pause, _SEARCH_EVERY_S), _LONGEST_SEARCH_PAUSE_S)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK_S
                for _ in range(announced.qsize()):
                    tracker.wake(announced.get())
                tracker.tick([problems_of(stats), *(members.others() if members else ())], time.time())
            if tracker.has_work:
                started = time.thread_time()
                tracker.work(time.time())
                stats.problems[_PART], worked_s = tracker.problem, time.thread_time() - started
                stop.wait(worked_s * _WORK_PAUSE_FACTOR)
                for pause in pauses_after(worked_s, stats):
                    if stop.wait(pause):
                        return
