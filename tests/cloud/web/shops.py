"""A made-up chain of shops in which each kind of trouble occurs, stored through the real ingest."""

import time

from podcourier.cloud.ingest.nodes.queries import enroll_nodes
from tests.support.samples.sites import HOUR, MINUTE, FakeSite, assess, record, removal

OLD_POS, NEW_POS = "shop/pos:2.9.4", "shop/pos:2.10.0"
ON_OLD_POS = ["shop-002", "shop-009", "shop-011"]


def shop_pod(name, image, at, **details):
    return record(name, namespace="shop", image=image, labels={"app": name}, at=at, **details)


def crashing(name, image, at, restarts):
    change = shop_pod(name, image, at, waiting="CrashLoopBackOff", restarts=restarts)
    ended = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    change["Status"]["containerStatuses"][0]["lastState"] = ended
    return change


def cause_conflict(database, node):
    """Two machines with one name, whose streams keep replacing each other."""
    for number in range(1, 5):
        FakeSite(database, node).send({"stream": f"s{number}", "after": 0, "replaces": f"s{number - 1}"})


def _open_shop(database, number, at):
    site = FakeSite(database, f"shop-{number:03}")
    is_behind = site.node in ON_OLD_POS or number % 23 == 0
    images = {"pos": OLD_POS if is_behind else NEW_POS, "db": "postgres:16", "printer": "shop/printer:1.2"}
    pods = [shop_pod(name, image, at) for name, image in images.items()]
    site.report(*pods, now=at, version="0.1.0", clock=round(at * 1000))
    return site


def _had_an_outage(site, now):
    """For 90 minutes, in which the till crashed twice and came back; then it was heard again."""
    site.report(now=now - 4 * HOUR)
    site.bye(now - 4 * HOUR)
    site.report(
        crashing("pos", NEW_POS, now - 3.7 * HOUR, 1),
        crashing("pos", NEW_POS, now - 3.5 * HOUR, 2),
        shop_pod("pos", NEW_POS, now - 3 * HOUR, restarts=2),
        now=now - 2.5 * HOUR,
    )
    site.report(removal("printer", namespace="shop", at=now - HOUR), now=now - HOUR)


def open_shops(database, count=12):
    """shop-001 had an outage; 002 and 003 are offline; 004 to 007 have other troubles; 008 is overdue."""
    now = time.time()
    sites = {number: _open_shop(database, number, now - 9 * HOUR) for number in range(1, count + 1)}
    _had_an_outage(sites[1], now)
    for number, site in sites.items():
        if number not in (2, 3, 8):
            site.report(now=now - number % 25, version="0.1.0")
    for number, silent_for in ((2, 3 * HOUR), (3, 12 * MINUTE)):
        sites[number].report(now=now - silent_for, version="0.1.0")
        sites[number].bye(now - silent_for)
    sites[4].report(crashing("pos", NEW_POS, now - 41 * MINUTE, 14), now=now - 41 * MINUTE)
    sites[4].report(version="0.1.0")
    pulling = shop_pod("printer", "shop/printer:1.3", now - 6 * MINUTE, waiting="ImagePullBackOff")
    pulling["Status"]["containerStatuses"][0]["state"]["waiting"]["message"] = "manifest unknown"
    sites[5].report(pulling, version="0.1.0")
    sites[6].report(source_error="docker: permission denied on /var/run/docker.sock", version="0.1.0")
    sites[7].report(backlog=1280, dropped=35, clock=round((time.time() - 3 * HOUR) * 1000), version="0.1.0")
    enroll_nodes(database, ["shop-new"])
    assess(database)
    return {site.node: site for site in sites.values()}
