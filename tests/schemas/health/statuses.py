"""Builds statuses of a pod with one container. A run is named by the second at which it started."""


def _instance(runtime, start):
    return f"{runtime}://{start if runtime == 'containerd' else 'c0ffee'}"


def ended(start, code, runtime="containerd", **fields):
    times = {"startedAt": f"2026-03-01T08:00:{start:02}Z", "finishedAt": f"2026-03-01T08:00:{start + 1:02}Z"}
    reason = "Error" if code else "Completed"
    return {"exitCode": code, "reason": reason, "containerID": _instance(runtime, start), **times, **fields}


def _status(phase, state, instance, restarts, last):
    container = {"name": "app", "image": "till:2", "containerID": instance, "restartCount": restarts}
    container |= {
        "state": state,
        "lastState": {"terminated": last} if last else {},
        "ready": "running" in state,
    }
    return {"phase": phase, "containerStatuses": [container]}


def running(start, restarts=0, last=None, runtime="containerd"):
    state = {"running": {"startedAt": f"2026-03-01T08:00:{start:02}Z"}}
    return _status("Running", state, _instance(runtime, start), restarts, last)


def backing_off(last, restarts=0):
    return _status(
        "Running", {"waiting": {"reason": "CrashLoopBackOff"}}, last["containerID"], restarts, last
    )


def exited(run, restarts=0, last=None):
    phase = "Failed" if run["exitCode"] else "Succeeded"
    return _status(phase, {"terminated": run}, run["containerID"], restarts, last)


def pod(policy="Always", **metadata):
    return {"metadata": metadata, "spec": {"restartPolicy": policy}}
