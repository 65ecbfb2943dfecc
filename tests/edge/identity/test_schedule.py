import math
import random

import pytest

from podcourier.edge.identity.schedule import Life, Schedule, Situation, Step

DAY = 86_400
ISSUED = 1_800_000_000
YEAR = Life(ISSUED, ISSUED + 360 * DAY, written_at=ISSUED)
ONLINE = Situation(life=YEAR, has_link=True)


@pytest.fixture
def schedule():
    return Schedule(60, random.Random(1))


def attempts(schedule, site, seconds, wall=ISSUED, was_refused=False):
    """The time and kind of each step, if all fail."""
    now, taken = 0, []
    while now < seconds:
        step = schedule.next_step(site, now, wall + now)
        if isinstance(step, Step):
            taken.append((now, step))
            schedule.failed(step, now, wall + now, was_refused)
        else:
            now += step + 0.001
    return taken


@pytest.mark.parametrize(
    ("site", "age_in_days", "expected"),
    [
        (Situation(must_join=True), 0, Step.JOIN),
        (Situation(must_join=True, has_candidate=True), 0, Step.TRY),
        (ONLINE._replace(must_join=True), 0, Step.JOIN),
        (ONLINE, 239, DAY),
        (ONLINE, 240, Step.RENEW),
        (ONLINE._replace(has_candidate=True), 240, Step.TRY),
        (ONLINE._replace(has_link=False), 300, math.inf),
        (Situation(has_link=True), 9000, math.inf),
    ],
)
def test_the_next_step_follows_from_the_folder_and_the_date(schedule, site, age_in_days, expected):
    assert schedule.next_step(site, 0, ISSUED + age_in_days * DAY) == expected


@pytest.mark.parametrize("error", [-ISSUED, -400 * DAY, 400 * DAY])
def test_a_wrong_clock_does_not_move_a_renewal_once_the_cloud_has_given_its_own(schedule, error):
    schedule.note_clock(-error, 0, ISSUED + 100 * DAY + error)
    assert schedule.next_step(ONLINE, 0, ISSUED + 100 * DAY + error) == 140 * DAY


def test_a_clock_that_is_set_from_1970_does_not_keep_its_old_correction(schedule):
    schedule.note_clock(ISSUED, 0, 0)
    assert schedule.next_step(ONLINE, 10, ISSUED + 10) == 240 * DAY - 10


def test_a_renewal_that_only_a_wrong_clock_made_due_stops_failing_once_that_is_set(schedule):
    assert attempts(schedule, ONLINE, 1, wall=ISSUED + 300 * DAY) == [(0, Step.RENEW)]
    assert (schedule.next_step(ONLINE, 1, ISSUED + DAY), schedule.has_failed) == (239 * DAY, False)


def test_a_clock_in_1970_that_nobody_corrects_renews_by_the_time_that_has_passed(schedule):
    assert attempts(schedule, ONLINE, 241 * DAY, wall=0)[0][0] == pytest.approx(240 * DAY)


@pytest.mark.parametrize(
    ("written_at", "offset", "expected"),
    [
        (ISSUED, 0, 240 * DAY),
        (ISSUED + 9 * DAY, -9 * DAY, 240 * DAY),
        (0, 0, Step.RENEW),
        (2**32, 0, Step.RENEW),
    ],
)
def test_a_certificate_with_no_time_of_issue_goes_by_its_file_and_errs_early(
    schedule, written_at, offset, expected
):
    schedule.note_clock(offset, 0, ISSUED - offset)
    site = ONLINE._replace(life=YEAR._replace(issued_at=None, written_at=written_at))
    assert schedule.next_step(site, 0, ISSUED - offset) == expected


def test_a_certificate_with_no_time_of_issue_that_was_copied_late_is_renewed_before_its_incident(schedule):
    copied_at = YEAR.ends_at - 36 * DAY
    site = ONLINE._replace(life=YEAR._replace(issued_at=None, written_at=copied_at))
    assert schedule.next_step(site, 0, copied_at) == DAY


def test_with_no_signer_a_site_asks_about_daily_and_more_often_near_the_end(schedule):
    days = [at / DAY for at, _ in attempts(schedule, ONLINE, 360 * DAY - 60)]
    assert 90 <= len([day for day in days if 250 < day < 340]) <= 180
    assert len([day for day in days if day > 359.9]) > 10


def test_a_life_of_seconds_has_several_tries(schedule):
    site = ONLINE._replace(life=Life(ISSUED, ISSUED + 20, ISSUED))
    assert len(attempts(schedule, site, 19.5)) >= 6
    assert schedule.patience == 3


@pytest.mark.parametrize(("was_refused", "longest_wait"), [(False, 300), (True, 600)])
def test_a_box_that_waits_asks_slowly_for_ever(schedule, was_refused, longest_wait):
    times = [at for at, _ in attempts(schedule, Situation(must_join=True), DAY, was_refused=was_refused)]
    assert longest_wait / 2 <= times[-1] - times[-2] <= longest_wait + 1
    assert DAY - times[-1] <= longest_wait


def test_a_candidate_that_never_connects_does_not_keep_a_box_from_asking_again(schedule):
    steps = [step for _, step in attempts(schedule, Situation(must_join=True, has_candidate=True), 60)]
    assert steps[:4] == [Step.TRY, Step.JOIN, Step.TRY, Step.JOIN]


def test_the_signers_word_that_it_is_too_early_holds_until_the_certificate_is_refused(schedule):
    wall = ISSUED + 300 * DAY
    assert schedule.next_step(ONLINE, 0, wall) is Step.RENEW
    schedule.postpone(0, 50 * DAY)
    assert (schedule.next_step(ONLINE, 0, wall), schedule.has_failed) == (DAY, False)
    assert schedule.next_step(ONLINE._replace(must_join=True), 0, wall) is Step.JOIN
