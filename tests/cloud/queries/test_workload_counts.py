"""The counts of workloads and their pods come partly from tables and indexes, and must equal the views'."""

from collections import Counter
from contextlib import closing

import pytest

from podcourier.cloud.ingest.nodes.queries import forget_node
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.queries import workloads
from podcourier.cloud.queries.fetching.paging import Window
from podcourier.cloud.queries.fetching.rows import fetch_all
from podcourier.cloud.queries.pods.live import select_pods
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.database import open_store
from tests.cloud.web.shops import open_shops
from tests.support.database_work import work_of
from tests.support.samples.sites import FakeSite, assess, record

FILTERS = [Filter(), Filter(node_selector="odd"), Filter(node_selector="none"), Filter(namespace="default")]


@pytest.fixture(scope="module")
def connection(module_db):
    """A finished job is added at a healthy site, a degraded one, and one whose source fails.

    Another site is forgotten, and the assessor has not yet removed its workloads.
    """
    with closing(open_store(module_db)) as database:
        sites = open_shops(database)
        job = record("job") | {"Status": {"phase": "Succeeded"}}
        sites["shop-009"].report(job)
        sites["shop-005"].report(job)
        sites["shop-006"].report(job, source_error="permission denied")
        label_sites(database, {node: {"odd": "yes"} for node in list(sites)[::2]})
        FakeSite(database, "forgotten").report(job)
        assess(database)
        forget_node(database, "forgotten")
        with database.reading() as reading:
            assert {"done", "unknown", "down"} < {
                key[1] for key in workloads.count_by(reading, Filter(), "node")
            }
            yield reading


@pytest.mark.parametrize("wanted", FILTERS)
def test_the_counts_are_those_of_the_views(connection, wanted):
    rows, pods = (
        fetch_all(connection, select(wanted)) for select in (workloads.select_workloads, select_pods)
    )

    assert workloads.count_by(connection, wanted, "node") == Counter(
        (row["node"], row["health"]) for row in rows
    )
    items = workloads.page(connection, wanted, Window(50)).items
    assert {item["workload"] for item in items} == {pod["workload"] for pod in pods}
    for item in items:
        own = [pod for pod in pods if pod["workload"] == item["workload"]]
        assert (item["pods"], item["nodes"]) == (len(own), len({pod["node"] for pod in own}))
        assert item["not_ready"] == sum(pod["health"] == "down" for pod in own)
        assert item["stale"] == sum(pod["stale"] for pod in own)
        assert +Counter(item["health"]) == Counter(
            r["health"] for r in rows if r["workload"] == item["workload"]
        )


def test_a_healthy_sites_workloads_are_counted_with_less_work_than_by_the_view(sqlite_database):
    FakeSite(sqlite_database, "well").report(*(record(f"web-{n}") for n in range(100)))
    assess(sqlite_database)

    def work(count):
        def read():
            with sqlite_database.reading(snapshot=True) as connection:
                count(connection)

        return work_of(sqlite_database, read)

    by_view = work(
        lambda each: each.exec_driver_sql("SELECT health, count(*) FROM workloads GROUP BY 1").all()
    )
    assert work(lambda each: workloads.count_by_health(each, Filter())) < by_view / 2
