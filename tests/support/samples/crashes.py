"""Pods that crash or fail their health check, and their logs as a report carries them."""

from podcourier_schemas.health.crashes import new_crashes
from tests.support.samples.sites import record
from tests.support.samples.times import stamp


def exit_of(at, code=3):
    """A run of one second that ended at this Unix time."""
    ended = {"exitCode": code, "reason": "Error", "startedAt": stamp(at - 1), "finishedAt": stamp(at)}
    return {"terminated": ended}


def crashed(name, at, code=3, **details):
    """The record of a pod whose container `app` has just exited."""
    made = record(name, at=at, waiting="any", **details)
    made["Status"]["containerStatuses"][0]["state"] = exit_of(at, code)
    return made


def unhealthy(name, **details):
    made = record(name, **details)
    message = "containers with unready status: [app]; container app fails its health check"
    made["Status"]["conditions"] = [{"type": "Ready", "status": "False", "message": message}]
    made["Status"]["containerStatuses"][0]["ready"] = False
    return made


def log_of(crashed_record, text=None, container="app", **keys):
    """An item of a report's `logs`, for the newest crash that the record shows."""
    crashes, _ = new_crashes({}, crashed_record["Status"], 0)
    run = [each.run for each in crashes if each.container == container][-1]
    names = {"UID": crashed_record["UID"], "Container": container, "Run": run}
    return names | ({} if text is None else {"Text": text}) | keys


def send_logs(site, *logs, records=(), now=None):
    """`site` is a FakeSite. Return the digests that the cloud lacks."""
    report = {"stream": site.stream, "after": site.seq, "conn": "c1", "records": list(records)}
    ack = site.send(report | {"logs": list(logs), "node": {"heartbeat": site.heartbeat}}, now)
    site.seq = ack["seq"]
    return ack["lacks"]
