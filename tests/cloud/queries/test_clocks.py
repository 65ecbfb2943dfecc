from datetime import UTC, datetime, timedelta

import pytest

from podcourier.cloud.queries.clocks import Outage, on_cloud_clock, timings
from tests.support.sites import YEAR


def at(seconds):
    return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=seconds)


OUTAGES = [Outage(1, at(1000), at(2000)), Outage(2, at(2010), at(3000))]


def last_timing(*changes, skew=0):
    """The delivery, the outage and the time of the last of these (observed, received)."""
    times = [(at(observed), at(received)) for observed, received in changes]
    *_, last = timings(times, OUTAGES, skew, detection_delay=timedelta(seconds=90))
    return (
        last.delivery,
        last.outage and last.outage.id,
        last.at_is_known and (last.at - at(0)).total_seconds(),
    )


@pytest.mark.parametrize("skew", [0, 300, -3 * 3600, YEAR, -56 * YEAR])
@pytest.mark.parametrize(
    ("happened", "received", "expected"),
    [
        pytest.param(500, 501, ("live", None), id="before the outage"),
        pytest.param(950, 2001, ("offline", 1), id="before the cloud noticed"),
        pytest.param(1999, 2000, ("offline", 1), id="just before the return"),
        pytest.param(1500, 3500, ("offline", 1), id="delivered after a second outage"),
        pytest.param(2500, 3001, ("offline", 2), id="in the second outage"),
        pytest.param(3001, 3002, ("live", None), id="just after the return"),
        pytest.param(5000, 5600, ("late", None), id="while the broker was down"),
    ],
)
def test_a_steady_clock_gives_the_same_answer_however_wrong_it_is(skew, happened, received, expected):
    assert last_timing((happened + skew, received), skew=skew) == (*expected, happened)


def test_a_change_from_before_the_clock_went_wrong_keeps_its_time():
    assert last_timing((1500, 2001), skew=YEAR) == ("offline", 1, 1500)


def test_a_backlog_stamped_1970_by_a_clock_since_mended_is_offline_at_no_known_time():
    assert last_timing((-56 * YEAR, 2001)) == ("offline", 1, False)


def test_a_clock_that_jumps_while_online_fakes_no_wait():
    assert last_timing((9000, 9000), (9100 - 3 * 3600, 9100)) == ("unknown", None, False)
    assert last_timing((9000 + YEAR, 9000)) == ("unknown", None, False)


def test_an_earlier_instant_keeps_its_distance_unless_the_clock_jumped_in_between():
    assert on_cloud_clock(at(YEAR - 600), at(YEAR), at(0), YEAR) == at(-600)
    assert on_cloud_clock(at(-56 * YEAR), at(0), at(0), 0) == at(0)
