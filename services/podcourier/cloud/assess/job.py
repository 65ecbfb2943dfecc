"""Runs the assessor, at once for a change that is announced and every second for all else, and the backfill."""

import threading
import time
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from podcourier.cloud.assess.assessor import Assessor
from podcourier.cloud.assess.backfill import Backfill
from podcourier.cloud.assess.rules import RulesFile
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.throttle import pauses_after
from podcourier.cloud.store.changes import Changed, Changes
from podcourier.cloud.store.database import Database

_SEARCH_EVERY_S = 1.0
# The pause is at least this many times a search's CPU time, which grows with the fleet.
_SEARCH_PAUSE_FACTOR = 50
_GATHER_S = 0.1  # Changes that arrive this close together share a transaction.


def keep_assessing(
    database: Database,
    rules_file: RulesFile,
    changes: Changes,
    stats: Stats,
    in_group: bool,
    stop: threading.Event,
) -> None:
    assessor = Assessor(database, changes, in_group=in_group)
    assessor.start(time.time())
    announced: SimpleQueue[Changed] = SimpleQueue()
    backfill, is_filling, next_search = Backfill(database), True, 0.0
    with changes.listening(announced.put, assessed=False), ExitStack() as leaving:
        leaving.callback(stats.problems.pop, "workloads", None)
        while not stop.is_set():
            idle_s = min(max(next_search - time.monotonic(), 0), _SEARCH_EVERY_S)
            with suppress(Empty):
                assessor.wake(announced.get(timeout=0 if assessor.has_work or is_filling else idle_s))
            for _ in range(announced.qsize()):
                assessor.wake(announced.get())
            if time.monotonic() >= next_search:
                started, is_filling = time.thread_time(), True  # A restored store may need it again.
                assessor.find_work(rules_file.rules, time.time())
                pause = (time.thread_time() - started) * _SEARCH_PAUSE_FACTOR
                next_search = time.monotonic() + max(pause, _SEARCH_EVERY_S)
            had_work, started = assessor.has_work, time.thread_time()
            is_filling = is_filling and backfill.step()
            assessor.work(rules_file.rules, time.time())
            assessor.store_progress()
            stats.problems["workloads"] = assessor.problem
            for pause in pauses_after(time.thread_time() - started, stats):
                if stop.wait(pause):
                    return
            if had_work and not (assessor.has_work or is_filling):
                stop.wait(_GATHER_S)
