from datetime import UTC, datetime

from podcourier.cloud.queries.pods.history import select_pods_at
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.schema import assessor_tables, tables
from tests.cloud.ingest.timing.machine import Machine, read
from tests.support.pair import START
from tests.support.samples.sites import assess


def _statuses_at(database, *moments):
    queries = [select_pods_at(Filter(), datetime.fromtimestamp(START + at, UTC)) for at in moments]
    with database.reading() as connection:
        return [connection.execute(query).one().status for query in queries]


def test_a_pod_that_starts_before_the_agent_runs_from_then_as_its_workload_does(database):
    shop = Machine(database).start()
    shop.wait(30)
    shop.lose_power()
    shop.wait(30)
    shop.boot(ago=10)
    shop.run_pod("till")
    shop.wait(40)
    shop.start()
    assess(database, START + shop.now)
    stretches = read(database, assessor_tables.workload_history_rows, "since", "health")
    assert sorted(stretches) == [(0, "up"), (30, "down"), (60, "up")]
    assert _statuses_at(database, 20, 50, 80) == ["Running", "PoweredOff", "Running"]


def test_a_pod_is_unknown_while_its_sites_changes_are_dropped(database):
    shop = Machine(database).start()
    shop.wait(30)
    with database.writing() as connection:
        connection.execute(tables.node_rows.update().values(budget_used=2**40))
    shop.crash("till")
    shop.wait(30)
    assert _statuses_at(database, 20, 50) == ["Running", "Unknown"]
