"""A `silence --planned` in `workload_history`."""

import pytest

from podcourier.cloud.store import bulk
from podcourier.cloud.store.schema.incident_tables import SilenceRow, silence_rows
from podcourier_schemas.times import from_milliseconds
from tests.cloud.assess.shop import START, Shop, exited, up
from tests.support.samples.sites import HOUR

PLANNED = [("up", 10, 1000, False), ("up", 1000, 2000, True), ("up", 2000, None, False)]
UNPLANNED = [("up", 10, None, False)]


def _at(seconds):
    return round((START + seconds) * 1000)


def silence(shop, since, until, node=None, node_selector=None, workload=None, planned=True):
    row = SilenceRow(node, node_selector, workload, None, planned, _at(since), _at(until))
    with shop.database.writing() as connection:
        bulk.insert(connection, silence_rows, [row])


def end_silences(shop, at):
    with shop.database.writing() as connection:
        connection.execute(silence_rows.update().values(until=from_milliseconds(_at(at))))


@pytest.fixture
def shop(sqlite_database):
    shop = Shop(sqlite_database)
    shop.live(up("till", 10), up("web", 10))
    return shop


def test_a_silence_plans_its_time_for_its_workload_alone(database):
    shop, other = Shop(database), Shop(database, "other")
    for each in (shop, other):
        each.live(up("till", 10), up("web", 10))
    silence(shop, 1000, 2000, "shop", workload="ti*")
    silence(shop, 500, 3000, "other", planned=False)
    shop.assess(1001)
    assert shop.stretches("till", "planned") == [PLANNED[0], ("up", 1000, None, True)]
    shop.assess(2001)
    assert shop.stretches("till", "planned") == PLANNED
    assert shop.stretches("web", "planned") == other.stretches("till", "planned") == UNPLANNED
    assert shop.workloads("since") == {"till": (10,), "web": (10,)}


@pytest.mark.parametrize("steps", [[], [1001], [2001], [1001, 2001]], ids=str)
def test_a_backlog_is_planned_until_an_early_end_whenever_the_cloud_ran(shop, steps):
    shop.falls_silent(100)
    silence(shop, 1000, 9000, "shop")
    if 1001 in steps:
        shop.assess(1001)
    end_silences(shop, 2000)
    if 2001 in steps:
        shop.assess(2001)
    shop.send(5000, exited("till", 1500, 1), up("till", 2500, started=2500))
    shop.assess(5000)
    assert shop.stretches("till", "planned") == [
        ("up", 10, 1000, False),
        ("up", 1000, 1500, True),
        ("down", 1500, 2000, True),
        ("down", 2000, 2500, False),
        ("up", 2500, None, False),
    ]
    assert shop.stretches("web", "planned") == PLANNED


def test_a_silence_that_was_committed_just_after_a_step_counts_from_its_own_start(shop):
    shop.send(1001)
    shop.label(region="north")
    shop.assess(1001)
    silence(shop, 1000, 2000)
    shop.assess(2500)
    assert shop.stretches("till", "planned") == PLANNED


def test_a_selector_counts_while_the_site_has_the_labels(shop):
    silence(shop, 500, 3000, node_selector="region=north")
    shop.falls_silent(600)
    for at, region in ((1000, "north"), (2000, "south"), (4000, "north")):
        shop.label(region=region)
        shop.assess(at)
    shop.send(5000)
    shop.assess(5000)
    assert shop.stretches("till", "planned") == PLANNED


def test_a_new_sites_backlog_is_planned_too(sqlite_database):
    shop = Shop(sqlite_database)
    silence(shop, 1000, 2000)
    shop.send(5000, up("till", 10))
    shop.assess(5000)
    assert shop.stretches("till", "planned") == PLANNED


def test_silences_and_closed_hours_that_overlap_are_one_planned_time(shop):
    shop.rules = 'closed: [{time_zone: UTC, from: "01:00", to: "02:00"}]'
    shop.assess(20)
    silence(shop, 1000, 2000, "shop")
    silence(shop, 1500, HOUR + 100, workload="till")
    shop.assess(3 * HOUR)
    assert shop.stretches("till", "planned") == [
        ("up", 10, 1000, False),
        ("up", 1000, 2 * HOUR, True),
        ("up", 2 * HOUR, None, False),
    ]
