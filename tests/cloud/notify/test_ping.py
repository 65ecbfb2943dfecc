import threading
import time

import pytest

from podcourier.cloud.notify.ping import why_unwell
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.supervisor import Supervisor
from podcourier.cloud.process.watchdog import HUNG_AFTER_S
from tests.support.programs import wait_for_value


@pytest.mark.parametrize("part", ["broker", "store", "assessor", "receiver webhook 3fa2c1"])
def test_the_cloud_is_not_well_while_a_part_fails(part):
    stats = Stats(problems={"feed": None, "ping": "It answered HTTP 500."})
    assert why_unwell(stats, 0) is None
    stats.problems[part] = "down"
    assert why_unwell(stats, 0) == f"{part} fails"


def test_a_thread_that_hangs_is_found_and_one_that_waits_for_its_next_turn_is_not():
    stats, released = Stats(), threading.Event()

    def much_later():
        return why_unwell(stats, time.monotonic() + HUNG_AFTER_S + 1)

    with Supervisor(threading.Event(), stats.watchdog) as threads:
        threads.start("retention", lambda stop: stop.wait(3600))
        threads.start("consumer", lambda stop: released.wait() and stop.wait())
        wait_for_value(much_later, "the thread consumer hangs")
        assert why_unwell(stats, time.monotonic()) is None
        released.set()
        wait_for_value(much_later, None)
