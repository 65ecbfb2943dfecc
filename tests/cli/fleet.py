"""A small fleet with one case of everything that an operator asks about.

shop-17 was offline twice, and its pos-0 crashed during the second outage. It still runs the old image.
shop-18 is online, with a pod stuck Pending, one stuck Terminating and a finished job.
shop-19 has been offline for an hour.
"""

from functools import partial

from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import DAY, HOUR, MINUTE, FakeSite, assess, record, removal
from tests.support.samples.times import stamp


def till(name, at, created, *, version=2, exited=None, **details):
    """A pod of the workload `pos`. `exited` is its last exit, as (code, time)."""
    labels = {"app": "pos", "app.kubernetes.io/version": str(version)}
    made = record(name, at=at, namespace="shop", image=f"shop/pos:{version}", labels=labels, **details)
    made["Pod"]["metadata"] |= {
        "creationTimestamp": stamp(created),
        "ownerReferences": [{"kind": "StatefulSet", "name": "pos"}],
    }
    if exited:
        last = {"terminated": {"exitCode": exited[0], "finishedAt": stamp(exited[1])}}
        made["Status"]["containerStatuses"][0]["lastState"] = last
    return made


def _shop_17(database, now):
    site, born = FakeSite(database, "shop-17", heartbeat=DAY), now - 3 * DAY

    def pos(at, **details):
        return till("pos-0", at, born, version=1, **details)

    site.report(pos(born, restarts=4), record("migrate", at=born), now=born)
    site.report(now=now - 2 * DAY)
    site.bye(now=now - 2 * DAY)
    site.report(now=now - 2 * DAY + 30 * MINUTE)
    site.report(now=now - 5 * HOUR)
    site.bye(now=now - 5 * HOUR)
    crash = (137, now - 4 * HOUR)
    site.report(
        pos(now - 4 * HOUR, restarts=5, waiting="CrashLoopBackOff", exited=crash),
        removal("migrate", at=now - 3.75 * HOUR),
        pos(now - 3.5 * HOUR, restarts=7, exited=(137, now - 3.6 * HOUR)),
        now=now - 3 * HOUR,
    )


def _shop_18(database, now):
    then = now - 10 * HOUR
    pending = record("printer", at=then, waiting="ImagePullBackOff", labels={"app": "printer", "canary": ""})
    pending["Status"]["phase"] = "Pending"
    leaving = record("cache", at=then, labels={"app": "cache"})
    leaving["Pod"]["metadata"]["deletionTimestamp"] = stamp(now - HOUR)
    done = record("backup", at=then, waiting="-")
    done["Status"]["phase"] = "Succeeded"
    done["Status"]["containerStatuses"][0]["state"] = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    site = FakeSite(database, "shop-18", heartbeat=DAY)
    site.report(till("pos-0", then, then, uid="uid-18"), pending, leaving, done, now=then)
    site.report(till("pos-0", now - HOUR, then, uid="uid-18", restarts=1, exited=(2, then)), now=now - HOUR)


def _shop_19(database, now):
    site, then = FakeSite(database, "shop-19", heartbeat=DAY), now - HOUR
    site.report(till("pos-1", then, now - 10 * DAY, restarts=90), now=then)
    site.bye(now=then)


def _incidents(database, now):
    add = partial(add_incident, database)
    add("cloud", None, now - 3 * DAY, now - 3 * DAY + MINUTE, cause="the broker is away")
    add("node-offline", "shop-17", now - 2 * DAY, now - 2 * DAY + 30 * MINUTE)
    add("node-offline", "shop-17", now - 5 * HOUR, now - 3 * HOUR)
    add(
        "workload-down",
        "shop-17",
        now - 4 * HOUR,
        now - 3.5 * HOUR,
        namespace="shop",
        workload="pos",
        offline=True,
    )
    add("node-offline", "shop-19", now - HOUR, notified_at=(now - HOUR + 3 * MINUTE) * 1000)
    add(
        "workload-down",
        "shop-18",
        now - 10 * HOUR,
        namespace="default",
        workload="printer",
        muted_by="silence 1",
    )


def fill(database, now):
    for shop in (_shop_17, _shop_18, _shop_19):
        shop(database, now)
    assess(database, now)
    _incidents(database, now)
