import time

from sqlalchemy import select

from podcourier.cloud.store.schema import views
from podcourier.edge.pods.unreadable import marked_unreadable
from podcourier_schemas.times import parse_time
from tests.schemas.health.statuses import backing_off, ended, running
from tests.support.samples.sites import FakeSite, record, rows

NINE = parse_time("2026-03-01T09:00:00Z").timestamp()


def test_with_no_ready_condition_trouble_counts_from_the_exit_that_began_it(database):
    site = FakeSite(database, "shop-1")

    def since_after(status):
        site.report({"UID": "a", "Name": "till", "Status": status}, now=NINE)
        with database.reading() as connection:
            return connection.scalar(select(views.pods.c.ready_since)).strftime("%H:%M:%S")

    assert since_after(backing_off(ended(0, 1))) == "08:00:01"
    assert since_after(backing_off(ended(20, 1), 1)) == "08:00:01"
    assert since_after(running(40, 2, ended(20, 1))) == "08:00:40"


def test_only_the_pod_that_cannot_be_read_is_stale(database):
    broken = record("till")
    broken["Status"] = marked_unreadable(broken["Status"], "it cannot be inspected")
    FakeSite(database, "shop-1").report(record("scale"), broken, now=time.time())
    assert rows(database, "SELECT name, status, stale, health, cause FROM pods ORDER BY name") == [
        ("scale", "Running", False, "up", None),
        ("till", "Running", True, "unknown", "it cannot be inspected"),
    ]
