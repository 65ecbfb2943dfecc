import pytest

from podcourier.cloud.assess.backfill.old_times import old_ready_since, old_times, outage_since
from tests.support.samples.sites import HOUR, YEAR

START = 1_800_000_000


def at(seconds):
    return (START + seconds) * 1000


def dated(observed, received, skew=0, last=None):
    outages = [(at(1000), at(2000)), (at(2010), at(3000))]
    times = old_times(at(observed), at(received), last and at(last), skew, outages)
    return times.happened_at // 1000 - START, times.offline, times.time_is_guess


@pytest.mark.parametrize("skew", [0, 300, -3 * HOUR, YEAR, -56 * YEAR])
@pytest.mark.parametrize(
    ("happened", "received", "offline"),
    [
        pytest.param(500, 501, False, id="before the outage"),
        pytest.param(1999, 2000, True, id="just before the return"),
        pytest.param(1500, 3500, True, id="delivered after a second outage"),
        pytest.param(3001, 3002, False, id="just after the return"),
        pytest.param(5000, 5600, True, id="while the broker was down"),
    ],
)
def test_a_steady_clock_gives_the_same_answer_however_wrong_it_is(skew, happened, received, offline):
    assert dated(happened + skew, received, skew) == (happened, offline, False)


def test_a_change_from_before_the_clock_went_wrong_keeps_its_time():
    assert dated(1500, 2001, skew=YEAR) == (1500, True, False)


def test_a_time_that_no_skew_explains_gives_way_to_the_arrival():
    assert dated(-56 * YEAR, 2001) == (2001, True, True)
    assert dated(9000 + YEAR, 9000) == (9000, False, True)


def test_no_change_is_dated_before_the_pods_last_row():
    assert dated(1500, 2001, last=1600) == (1600, True, False)


def test_only_an_outage_that_was_noticed_late_starts_earlier():
    assert outage_since(at(1000), "3 heartbeats missed", 30, heard_at=at(0)) == at(910)
    assert outage_since(at(1000), "3 heartbeats missed", 30, heard_at=at(950)) == at(950)
    assert outage_since(at(1000), "the agent stopped or lost its link", 30, heard_at=at(0)) == at(1000)


def test_ready_since_keeps_its_distance_unless_the_clock_jumped_in_between():
    assert old_ready_since(at(YEAR - 600), at(YEAR), at(0), YEAR) == at(-600)
    assert old_ready_since(at(-56 * YEAR), at(0), at(0), 0) == at(0)
