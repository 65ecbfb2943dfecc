import pytest

from podcourier.edge.state.logs.budget import LogDay
from tests.support.samples.sites import DAY, HOUR

NOON = 1_800_000_000


@pytest.mark.parametrize(
    ("clock", "is_renewed"),
    [
        ([NOON + DAY - 1], False),
        ([NOON + DAY], True),
        ([30, NOON + HOUR, 30 + DAY, NOON + 2 * HOUR], False),
        ([30, 30 + DAY], True),
    ],
    ids=["the same day", "the next", "boots in 1970", "stays set back"],
)
def test_only_a_days_passing_renews_the_budget(clock, is_renewed):
    day = LogDay().at(NOON).with_text("app", "é")
    for now in clock:
        day = day.at(now)
    assert day.used == (0 if is_renewed else 2)
