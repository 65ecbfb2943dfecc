"""A night on call in the made-up chain of shops: regions, crashes with their logs, and incidents of each sort."""

import time

from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store import bulk
from podcourier.cloud.store.schema.incident_tables import SilenceRow, silence_rows
from tests.cloud.web.shops import NEW_POS, open_shops
from tests.support.samples.crashes import crashed, log_of, send_logs
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import HOUR, MINUTE, assess

REGIONS = ["north", "east", "south", "west"]
LOG = """\
pos 2.10.0 starting
opening /data/till.db
applying migration 0042_loyalty_points
migration failed: no such column: customers.tier
panic: cannot start with a half-migrated database
"""
CRASH_CAUSE = "container app exited with code 2 (Error)"
PAST_OUTAGE, CRASH_LOOP, SILENCED = 1, 7, 5  # Incidents' ids.


def _crash_three_times(site, now):
    crashes = []
    for restarts in range(3):
        at = now - (4 - restarts) * MINUTE
        crash = crashed(
            "pos", at, 2, namespace="shop", image=NEW_POS, restarts=restarts, labels={"app": "pos"}
        )
        crashes.append(crash)
    send_logs(site, *(log_of(crash, LOG) for crash in crashes), records=crashes)
    site.report(version="0.1.0")


def _add_incidents(database, now):
    def add(kind, number, minutes, cause, workload=None, *, ended=None, **more):
        started = now - minutes * MINUTE
        told = None if "muted_by" in more else round((started + 2 * MINUTE) * 1000)
        names = {"namespace": workload and "shop", "workload": workload}
        node = f"shop-{number:03}"
        add_incident(database, kind, node, started, ended, cause=cause, notified_at=told, **names, **more)

    add("node-offline", 1, 240, "the link was down", ended=now - 2.5 * HOUR)
    add(
        "workload-down",
        1,
        222,
        "container app exited with code 137 (OOMKilled)",
        "pos",
        ended=now - 3 * HOUR,
        offline=True,
    )
    add("node-offline", 2, 180, "the agent stopped or lost its link")
    add("workload-down", 4, 41, "container app exited with code 137 (OOMKilled)", "pos")
    add(
        "workload-down",
        5,
        6,
        "container app cannot pull its image: manifest unknown",
        "printer",
        muted_by="silence 1",
    )
    add("node-offline", 3, 12, "the agent stopped or lost its link")
    add("crash-loop", 12, 4, CRASH_CAUSE, "pos")
    times = round((now - HOUR) * 1000), round((now + HOUR) * 1000)
    with database.writing() as connection:
        bulk.insert(
            connection, silence_rows, [SilenceRow("shop-005", None, None, "new printer", False, *times)]
        )


def play_night(database, count=12):
    """As `open_shops`. Shop 1 is in the first region, shop 2 in the second, and so on; shop 12 keeps crashing."""
    sites = open_shops(database, count)
    now = time.time()
    labels = {
        node: {"region": REGIONS[index % len(REGIONS)], "kind": "kiosk" if index % 7 == 6 else "shop"}
        for index, node in enumerate(sites)
    }
    label_sites(database, labels | {"shop-new": {"region": "north", "kind": "shop"}})
    _crash_three_times(sites["shop-012"], now)
    assess(database)
    _add_incidents(database, now)
