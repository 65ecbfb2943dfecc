"""`python -m tests.cloud.web.big_fleet DB`: a store of 10,000 labelled shops with a month of history.

Fifty shops go through the real ingest, assessor and tracker of incidents, and SQL copies them. Their heartbeat is a
day, so the store reads as current for three days with no cloud.
"""

import sys
import time
from contextlib import closing

from sqlalchemy import Integer, Text, cast, func, insert, literal, select, true

from podcourier.cloud.assess.incidents.tracker import Tracker
from podcourier.cloud.assess.rules.parsing import parse_rules
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.schema import assessor_tables, incident_tables, log_tables, tables
from podcourier_schemas.times import format_time, from_milliseconds
from tests.cloud.web.shops import NEW_POS, OLD_POS, crashing, shop_pod
from tests.support.samples.sites import DAY, HOUR, MINUTE, FakeSite, assess, removal

SHOPS, DAYS = 50, 30
REGIONS = ["north", "south", "east", "west", "Oslo, centre", "Mo i Rana", "Østfold"]
IMAGES = {
    "pos": OLD_POS,
    "db": "postgres:16",
    "printer": "shop/printer:1.2",
    "till": "shop/till:4",
    "sync": "sync:9",
}
LOG = "starting pos\nloading 48,211 prices\nfatal: out of memory while indexing prices\n"
_RULES = parse_rules("expect: [{workload: till}]")
_COPIED = (
    *(tables.node_rows, tables.pod_rows, tables.history_rows, tables.node_history_rows, tables.downtime_rows),
    *(assessor_tables.assessed_nodes, assessor_tables.assessed_pods, assessor_tables.assessed_workloads),
    *(assessor_tables.assessed_rules, assessor_tables.workload_rows, assessor_tables.workload_history_rows),
    *(assessor_tables.crash_rows, log_tables.crash_log_rows, log_tables.log_text_rows),
    incident_tables.incident_rows,
)


def _crash(image, at, restarts):
    change = crashing("pos", image, at, restarts)
    ended = change["Status"]["containerStatuses"][0]["lastState"]["terminated"]
    ended["finishedAt"] = format_time(from_milliseconds(round(at * 1000)))
    return change


def _live_a_day(site, number, day, at):
    """The roll-out starts on day 20, and never reaches one shop in ten. On the last day some troubles stay."""
    rolled_out_on = 20 + number % 8 if number % 10 else DAYS
    pos, is_last = NEW_POS if day >= rolled_out_on else OLD_POS, day == DAYS - 1
    if day in (0, rolled_out_on):
        site.report(*(shop_pod(name, image, at) for name, image in (IMAGES | {"pos": pos}).items()), now=at)
    site.report(now=at)
    if (day + number) % 13 == 0:
        site.bye(at + MINUTE)
        site.report(now=at + (1 + number % 4) * HOUR)
    elif (day + number) % 11 == 0 or (is_last and number == 7):
        for restarts in (day * 3 + 1, day * 3 + 2, day * 3 + 3):
            at += MINUTE
            site.report(_crash(pos, at, restarts), now=at)
        if not is_last:
            site.report(shop_pod("pos", pos, at + 9 * MINUTE, restarts=restarts), now=at + 9 * MINUTE)
    if is_last and number == 12:
        site.report(removal("till", namespace="shop", at=at + 5 * HOUR), now=at + 5 * HOUR)
    if is_last and number == 30:
        site.bye(at + 5 * HOUR)


def _judge(database, tracker, now):
    assess(database, now, _RULES)
    tracker.tick([{}], now)
    tracker.search(now)
    while tracker.has_work:
        tracker.work(now)


def _live_a_month(database):
    start = time.time() - (DAYS - 1) * DAY - 6 * HOUR
    sites = {number: FakeSite(database, f"shop-{number}", heartbeat=DAY) for number in range(1, SHOPS + 1)}
    tracker = Tracker(database, 2 * MINUTE, start)
    for day in range(DAYS):
        for number, site in sites.items():
            _live_a_day(site, number, day, start + day * DAY + number)
        _judge(database, tracker, start + day * DAY + 6 * HOUR)


def _add_logs(connection):
    now, crash = round(time.time() * 1000), assessor_tables.crash_rows.c
    runs = connection.execute(select(*crash["node", "uid", "container", "run"]).distinct()).all()
    bulk.insert(
        connection, log_tables.crash_log_rows, [log_tables.CrashLogRow(*run, "d", None, now) for run in runs]
    )
    texts = [log_tables.LogTextRow(node, "d", LOG, now) for node in {run.node for run in runs}]
    bulk.insert(connection, log_tables.log_text_rows, texts)


def _copy(connection, copies):
    """In the order of time, so that one site's rows lie apart, as they would."""
    numbers = select(literal(1).label("n")).cte(recursive=True)
    numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < copies - 1))
    for table in _COPIED:
        number = cast(func.replace(table.c.node, "shop-", ""), Integer) + numbers.c.n * SHOPS
        kept = [column for column in table.c if column.name != "id"]
        values = ["shop-" + cast(number, Text) if each.name == "node" else each for each in kept]
        rows = select(*values).select_from(table.join(numbers, true())).where(table.c.node.is_not(None))
        connection.execute(insert(table).from_select(kept, rows.order_by(*table.primary_key)))


def fill(database, sites=10_000):
    _live_a_month(database)
    with database.writing(patient=True) as connection:
        _add_logs(connection)
        _copy(connection, sites // SHOPS)
    labels = {
        f"shop-{n}": {
            "region": REGIONS[n % 7],
            "kind": "shop" if n % 9 else "kiosk",
            "district": f"d{n % 400}",
        }
        for n in range(1, sites + 1)
    }
    label_sites(database, labels)
    if not database.is_sqlite:
        with database.writing(patient=True) as connection:
            connection.exec_driver_sql("ANALYZE")  # As autovacuum would, a little later.


if __name__ == "__main__":
    with closing(open_store(sys.argv[1])) as opened:
        fill(opened)
