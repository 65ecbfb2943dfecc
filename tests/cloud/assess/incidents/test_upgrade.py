from contextlib import closing

from podcourier.cloud.assess.backfill import Backfill
from podcourier.cloud.store.database import Database, prepare
from tests.cloud.assess.incidents.fleet import Fleet
from tests.cloud.assess.shop import Shop, exited, time_of, up
from tests.cloud.assess.test_backfill import copy_as_0_1_0


def test_a_store_of_0_1_0_tells_what_is_down_once_it_is_judged_and_none_of_its_past(
    sqlite_database, tmp_path
):
    shop, always = Shop(sqlite_database), {"policy": "Always"}
    story = [up("till", 10, **always), up("scale", 10, **always), up("trial", 10), exited("trial", 15, 1)]
    story += [exited("till", 20, 3, **always), exited("scale", 30, 1, **always)]
    story += [up("scale", 900, 900, (1, 0, 30), restarts=1, **always)]
    for record in story:
        shop.send(time_of(record), record)
    with closing(Database(str(tmp_path / "old.db"))) as database:
        copy_as_0_1_0(sqlite_database, database)
        prepare(database)
        fleet = Fleet(database, now=2000)
        fleet.run(600, step=200)
        assert fleet.incidents() == []
        backfill = Backfill(database)
        while backfill.step():
            pass
        fleet.tracker.search(fleet.wall)
        fleet.run(600, step=60)
        assert fleet.incidents("workload") == [("workload-down", 20, None, "till")]
        assert [each[1:] for each in fleet.told] == [("opened", "workload-down", "till", "summary")]
