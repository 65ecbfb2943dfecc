"""Unix seconds, as a pod's status has them."""

from datetime import UTC, datetime


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def terminated(code, started, ended):
    times = {"startedAt": stamp(started), "finishedAt": stamp(ended)}
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", **times}}
