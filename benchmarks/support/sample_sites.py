"""Fifty labelled sites whose past goes through the real ingest, assessor and tracker of incidents.

| who                  | does                                                              |
|----------------------|-------------------------------------------------------------------|
| every site           | has an outage every 13 days, and one crash loop every 11          |
| one site in ten      | closes every night                                                |
| nine sites in ten    | roll out a new image of `pos`, four days ago                      |
| one pod in 20        | crashes four times today, and at one site in ten stays down       |
| one site each        | is offline, lacks an expected workload, or has a pod left Pending |

Their heartbeat is a day, so the store reads as current for two days with no cloud.
"""

import re
import time
from collections import Counter

import orjson
from sqlalchemy import Connection, case, insert, select

from benchmarks.support import pods
from benchmarks.support.fleet import node_names
from podcourier.cloud.assess.incidents.tracker import Tracker
from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema import tables
from podcourier.cloud.store.schema.assessor_tables import crash_rows
from podcourier.cloud.store.schema.log_tables import CrashLogRow, LogTextRow, crash_log_rows, log_text_rows
from podcourier_schemas.kubernetes import Json
from tests.support.samples.sites import DAY, HOUR, MINUTE, FakeSite, assess

NODES = node_names(50)
FAILING_NODE = NODES[0]
NEW_IMAGE = "registry.example.com/shop/pos:2.0.0"
_REGIONS = ("north", "south", "east", "west", "Oslo, centre", "Mo i Rana", "Østfold")
_RULES = parse_rules("""
expect: [{workload: scale}]
closed: [{nodes: kind=kiosk, time_zone: Europe/Oslo, from: '22:00', to: '06:00'}]
""")
_LOG = "loading 48,211 prices\nfatal: out of memory while indexing prices\n"
_DIGEST, _NEW_DIGEST = re.compile("@sha256:[0-9a-f]+"), f"@sha256:{'2' * 64}"
_POS_IMAGE = re.compile(r"registry\.example\.com/shop/pos:[\d.]+")


class _Site(FakeSite):
    def __init__(self, database: Database, number: int, pods_each: int) -> None:
        super().__init__(database, NODES[number], heartbeat=DAY)
        self._number, self._pods = number, range(pods_each)
        self._versions, self._is_rolled_out = Counter[int](), False
        self._runs_times: dict[tuple[str, str], str] = {}

    def _keep_runs_times(self, container: Json) -> None:
        """A run that showed other times in a later status would count as another crash."""
        if "terminated" in container["state"]:
            container.pop("lastState", None)
        for run in (*container["state"].values(), *container.get("lastState", {}).values()):
            for field in run.keys() & {"startedAt", "finishedAt"}:
                key = run.get("containerID", container["containerID"]), field
                run[field] = self._runs_times.setdefault(key, run[field])

    def _record(self, index: int, at: float) -> Json:
        """The pod's present version, dated `at`."""
        text = orjson.dumps(pods.record(self.node, index, self._versions[index])).decode()
        text = pods.TIME.sub(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at)), text)
        if self._is_rolled_out and index == 0:
            text = _DIGEST.sub(_NEW_DIGEST, _POS_IMAGE.sub(NEW_IMAGE, text))
        record: Json = orjson.loads(text) | {"At": round(at * 1000)}
        self._keep_runs_times(record["Status"]["containerStatuses"][0])
        return record

    def _crash(self, indexes: range, changes: int, at: float) -> None:
        records = []
        for change in range(changes):
            self._versions.update(indexes)
            records += [self._record(index, at + change * MINUTE) for index in indexes]
        self.report(*records, now=at + changes * MINUTE)

    def start(self, at: float) -> None:
        self.report(*(self._record(index, at) for index in self._pods), now=at)

    def pass_day(self, days_ago: int, at: float) -> None:
        self.report(now=at)
        if days_ago == 4 and self._number % 10 != 9:
            self._is_rolled_out = True
            self.report(self._record(0, at), now=at)
        if (days_ago + self._number) % 13 == 0:
            self.bye(at + MINUTE)
            self.report(now=at + (1 + self._number % 4) * HOUR)
        elif (days_ago + self._number) % 11 == 0:
            self._crash(self._pods[days_ago % len(self._pods) :][:1], 3 * pods.CHANGES_PER_CRASH, at)

    def pass_today(self, at: float) -> None:
        stays_down = self._number % 10 == 0
        self._crash(self._pods[self._number % 20 :: 20], 4 * pods.CHANGES_PER_CRASH - stays_down, at)
        at += HOUR
        if self._number == 1:
            self.bye(at)
        elif self._number == 2:
            names = {key: self._record(1, at)[key] for key in ("UID", "Name", "Namespace", "At")}
            self.report(names | {"Removed": True}, now=at)
        elif self._number == 3:
            self.report(self._record(self._pods[-1], at) | {"Status": {"phase": "Pending"}}, now=at)


def _judge(database: Database, tracker: Tracker, now: float) -> None:
    assess(database, now, _RULES)
    tracker.tick([{"broker": None, "store": None}], now)
    tracker.search(now)
    while tracker.has_work:
        tracker.work(now)


def _add_crash_logs(connection: Connection) -> None:
    now = round(time.time() * 1000)
    runs = connection.execute(select(*crash_rows.c["node", "uid", "container", "run"]).distinct()).all()
    bulk.insert(connection, crash_log_rows, [CrashLogRow._make((*run, "d", None, now)) for run in runs])
    bulk.insert(connection, log_text_rows, [LogTextRow(node, "d", _LOG, now) for node in NODES])


def _mark_forwarded(connection: Connection) -> None:
    """All but the pending pods."""
    pod = tables.pod_rows.c
    states = select(pod.node, pod.uid, pod.digest, case((pod.phase == "Pending", "blocked"), else_="done"))
    connection.execute(insert(tables.forward_rows).from_select(["node", "uid", "digest", "state"], states))
    connection.execute(insert(tables.settings).values(name="forwarding", value="on"))


def store_sample(database: Database, pods_each: int, days: int) -> None:
    today = time.time() - 3 * HOUR
    sites = [_Site(database, number, pods_each) for number in range(len(NODES))]
    for site in sites:
        site.start(today - days * DAY)
    labels = {
        node: {"region": _REGIONS[number % len(_REGIONS)], "kind": "kiosk" if number % 10 == 5 else "shop"}
        for number, node in enumerate(NODES)
    }
    label_sites(database, labels)
    tracker = Tracker(database, 2 * MINUTE, today - days * DAY)
    _judge(database, tracker, today - days * DAY)
    for days_ago in range(days - 1, 0, -1):
        for site in sites:
            site.pass_day(days_ago, today - days_ago * DAY)
        _judge(database, tracker, today - days_ago * DAY + 6 * HOUR)
    for site in sites:
        site.pass_today(today)
    _judge(database, tracker, time.time())
    with database.writing() as connection:
        _add_crash_logs(connection)
        _mark_forwarded(connection)
