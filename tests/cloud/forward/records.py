"""Variations on a made-up record."""

RUNNING = ("1/1", "Running", 0)
DELETING = {"deletionTimestamp": "2026-01-02T00:00:00Z"}


def with_status(base, **status):
    return base | {"Status": base["Status"] | status}


def with_pod(base, metadata=None, **spec):
    pod = base["Pod"]
    return base | {"Pod": {"metadata": pod["metadata"] | (metadata or {}), "spec": pod["spec"] | spec}}
