"""A made-up site whose last day has each kind of outage and of stretch, stored through the real ingest.

Times are hours ago:

| 20 to 19      | its link is down, and the till crashes and is down for half an hour |
| 16 to 14      | it is closed                                                        |
| 12 to 11      | it has no power                                                     |
| 8 to 7.5      | it is shut down                                                     |
| 5 to 4.5      | its agent is stopped                                                |
| 3 to 2.5      | it cannot read its source                                           |
| 2             | the till gets a new image, which crashes twice; the sign is removed |

A scale is expected there, and never ran. A job finished years ago.
"""

import time
from datetime import UTC, datetime

from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.labels.writing import label_sites
from tests.support.samples.crashes import crashed, exit_of, log_of, send_logs
from tests.support.samples.sites import DAY, HOUR, YEAR, FakeSite, assess, record, removal

NOW = time.time() // 60 * 60
LOG = "opening the drawer\npanic: the price list is empty\n"
_FIRST_BOOT = 30


def ago(hours):
    return NOW - hours * HOUR


def hours_ago(text):
    return text and round((NOW - datetime.fromisoformat(text).timestamp()) / HOUR, 2)


def harbour_rules():
    start, end = (datetime.fromtimestamp(ago(hours), UTC).strftime("%H:%M") for hours in (16, 14))
    closed = f"{{nodes: 'region=coast', time_zone: UTC, from: '{start}', to: '{end}'}}"
    return parse_rules(f"{{closed: [{closed}], expect: [{{workload: scale, nodes: 'region=coast'}}]}}")


def _finished_job(at):
    job = record("migrate", at=at, image="shop/migrate:1", waiting="any")
    job["Status"]["phase"] = "Succeeded"
    ended = exit_of(at - 6 * YEAR, 0)["terminated"] | {"reason": "Completed"}
    job["Status"]["containerStatuses"][0]["state"] = {"terminated": ended}
    job["Status"]["conditions"][0]["lastTransitionTime"] = "2020-01-01T00:00:00Z"
    job["Pod"]["spec"]["restartPolicy"] = "Never"
    return job


class _Harbour:
    def __init__(self, database):
        self.database, self.site = database, FakeSite(database, "harbour", heartbeat=DAY)
        self.booted, self.runs = _FIRST_BOOT, [{"boot": 1, "start": 0, "first": True}]

    def uptime(self, hours):
        return round((self.booted - hours) * HOUR * 1000)

    def send(self, hours, *records, **info):
        site, info = self.site, {"heartbeat": DAY, "runs": self.runs, "version": "0.3.0"} | info
        info |= {"clock": round(ago(hours) * 1000), "disk_used_pct": 41}
        info["certificate_until"] = round((NOW + 200.5 * DAY) * 1000)
        report = {
            "stream": site.stream,
            "after": site.seq,
            "conn": "c1",
            "records": list(records),
            "node": info,
        }
        report["uptime"] = [self.runs[-1]["boot"], self.uptime(hours)]
        site.seq = site.send(report | {"live": True}, ago(hours))["seq"]
        self.runs = self.runs[-1:]
        assess(self.database, ago(hours), harbour_rules())

    def falls_silent(self, hours):
        self.send(hours)
        self.site.bye(ago(hours))

    def restarts(self, since, until, *records, ended=None, reboots=True):
        self.falls_silent(since)
        last = self.runs[-1] | {"end": self.uptime(since), "ended": ended}
        self.booted = until if reboots else self.booted
        self.runs = [last, {"boot": last["boot"] + reboots, "start": self.uptime(until)}]
        self.send(until, *records)


def _running(hours, restarts):
    pods = {"till": "shop/till:1", "db": "postgres:16", "sign": "shop/sign:7"}
    return [record(name, at=ago(hours), image=image, restarts=restarts) for name, image in pods.items()]


def open_harbour(database):
    label_sites(database, {"harbour": {"region": "coast", "kind": "shop, large"}})
    shop = _Harbour(database)
    shop.send(_FIRST_BOOT, *_running(_FIRST_BOOT, 0), _finished_job(ago(_FIRST_BOOT)))
    shop.falls_silent(20)
    first = crashed("till", ago(19.75), image="shop/till:1")
    shop.send(19, first, record("till", at=ago(19.25), image="shop/till:1", restarts=1))
    shop.restarts(12, 11)
    shop.restarts(8, 7.5, ended="stop")
    shop.restarts(5, 4.5, ended="stop", reboots=False)
    shop.send(3, source_error="docker: permission denied")
    shop.send(2.5)
    shop.send(2, record("till", at=ago(2), image="shop/till:2", restarts=1), removal("sign", at=ago(2)))
    for hours, restarts in ((1.5, 1), (1.25, 2)):
        crash = crashed("till", ago(hours), image="shop/till:2", restarts=restarts)
        send_logs(shop.site, log_of(crash, LOG), records=[crash], now=ago(hours))
        back = record("till", at=ago(hours) + 36, image="shop/till:2", restarts=restarts + 1)
        shop.send(hours - 0.01, back)
    shop.send(0)
    return shop.site
