from contextlib import closing

import pytest

from podcourier.cloud.queries import nodes, workloads
from podcourier.cloud.queries.fetching.paging import Window
from podcourier.cloud.queries.fetching.rows import fetch_all
from podcourier.cloud.queries.pods import live
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.database import open_store
from tests.cloud.web.shops import OLD_POS, ON_OLD_POS, open_shops

ALL = Window(500)


@pytest.fixture(scope="module")
def connection(module_db):
    with closing(open_store(module_db)) as database:
        open_shops(database)
        with database.reading() as reading:
            yield reading


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (Filter(image=OLD_POS), ON_OLD_POS),
        (Filter(selector="app=printer", nodes=("shop-001", "shop-002")), ["shop-002"]),
        (Filter(workload="db", uid="uid-db", nodes=("shop-003",)), ["shop-003"]),
        (Filter(namespace=""), []),
    ],
)
def test_one_filter_selects_the_same_pods_for_every_subject(connection, wanted, expected):
    for select in (live.select_pods, live.select_containers, nodes.select_nodes):
        assert [row["node"] for row in fetch_all(connection, select(wanted))] == expected
    assert sorted(node.node for node in nodes.worst_first(connection, wanted)) == expected
    assert sorted(pod["node"] for pod in live.page(connection, wanted, ALL, by_name=True).items) == expected
    assert sum(workload["pods"] for workload in workloads.page(connection, wanted, ALL).items) == len(
        expected
    )
