import threading
import time

import pytest

from podcourier.cloud.notify.destinations import destinations_of
from podcourier.cloud.notify.ping import why_unwell
from podcourier.cloud.process.routes import Route
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.supervisor import Supervisor
from podcourier.cloud.process.watchdog import HUNG_AFTER_S
from tests.support.programs import wait_for_value


@pytest.mark.parametrize("part", ["broker", "store", "assessor"])
def test_the_cloud_is_not_well_while_a_part_fails(part):
    stats = Stats(problems={"feed": None, "ping": "It answered HTTP 500."})
    assert why_unwell(stats, [], 0) is None
    stats.problems[part] = "down"
    assert why_unwell(stats, [], 0) == f"{part} fails"


@pytest.mark.parametrize(
    ("others_kinds", "other_fails", "is_well"),
    [([], False, True), (["cloud"], False, True), (["crash-loop"], False, False), ([], True, False)],
)
def test_a_receivers_failure_counts_only_if_no_other_tells_of_it(others_kinds, other_fails, is_well):
    routes = [Route("http://127.0.0.1/a"), Route("http://127.0.0.1/b", kinds=frozenset(others_kinds))]
    failing, other = destinations_of(routes)
    stats = Stats(problems={failing.part: "down", other.part: "down" if other_fails else None})
    assert (why_unwell(stats, [failing, other], 0) is None) == is_well
    assert why_unwell(stats, [failing], 0) is not None


def test_a_thread_that_hangs_is_found_and_one_that_waits_for_its_next_turn_is_not():
    stats, released = Stats(), threading.Event()

    def much_later():
        return why_unwell(stats, [], time.monotonic() + HUNG_AFTER_S + 1)

    with Supervisor(threading.Event(), stats.watchdog) as threads:
        threads.start("retention", lambda stop: stop.wait(3600))
        threads.start("consumer", lambda stop: released.wait() and stop.wait())
        wait_for_value(much_later, "the thread consumer hangs")
        assert why_unwell(stats, [], time.monotonic()) is None
        released.set()
        wait_for_value(much_later, None)
