"""A failure of the store stands until a write succeeds, with or without traffic."""

from contextlib import closing

import pytest

from podcourier.cloud.ingest.store_check import check_store
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.store_health import StoreHealth
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.errors import StoreFull, StoreUnavailable
from tests.support.samples.sites import FakeSite, record, rows


def _is_failing_after_check(database, health):
    check_store(database, health)
    return health.is_failing


def test_an_idle_cloud_notices_a_standby_and_its_promotion(postgres):
    db, stats = postgres.new_database(), Stats()
    health, alter = StoreHealth(stats), f"ALTER DATABASE {db.rpartition('/')[2]}"
    with closing(open_store(db)) as database:
        assert not _is_failing_after_check(database, health)
        postgres.execute(f"{alter} SET default_transaction_read_only = on")
        database.close()
        assert [_is_failing_after_check(database, health) for _ in range(2)] == [True, True]
        assert "not a standby" in stats.problems["store"]
        postgres.execute(f"{alter} RESET default_transaction_read_only")
        assert not _is_failing_after_check(database, health)


def test_the_check_of_a_store_that_works_writes_nothing(sqlite_database, tmp_path):
    def contents():
        return [(tmp_path / name).read_bytes() for name in ("store.db", "store.db-wal")]

    FakeSite(sqlite_database, "shop").report(record("web"))
    before = contents()
    assert not _is_failing_after_check(sqlite_database, StoreHealth(Stats()))
    assert contents() == before


def test_a_check_ends_a_failure_only_if_a_report_could_be_stored_and_leaves_nothing(database):
    health = StoreHealth(Stats())
    FakeSite(database, "shop").report(record("web"))
    with database.writing() as connection:
        connection.exec_driver_sql("CREATE UNIQUE INDEX one_row ON history_rows (removed)")
    health.ingest_failed(StoreUnavailable("refused"), 0)
    assert _is_failing_after_check(database, health)
    with database.writing() as connection:
        connection.exec_driver_sql("DROP INDEX one_row")
    assert not _is_failing_after_check(database, health)
    assert rows(database, "SELECT node FROM nodes UNION SELECT node FROM history") == [("shop",)]
    assert rows(database, "SELECT name FROM settings WHERE name = 'write-check'") == []


def test_a_failure_dates_from_when_the_check_began_to_wait():
    health = StoreHealth(stats := Stats())
    health.checking_since = 87
    health.ingest_failed(StoreUnavailable("locked"), 100)
    health.checking_since = 104
    health.ingest_failed(StoreUnavailable("locked"), 115)
    assert stats.store_failing_since == 87


@pytest.mark.parametrize(("error", "too_early"), [(StoreUnavailable, 99), (StoreFull, 105)])
def test_neither_a_heartbeat_nor_an_early_check_ends_a_failure(error, too_early):
    health = StoreHealth(Stats())
    health.ingest_failed(error("failed"), 100)
    health.ingest_stored(records=0)
    health.check_wrote(began_at=too_early)
    assert health.is_failing
    health.ingest_stored(records=1)
    assert not health.is_failing
