import pytest

from podcourier_schemas.columns import kubectl_columns

RUNNING = {"state": {"running": {}}, "ready": True, "started": True}
READY = [{"type": "Ready", "status": "True"}]


def _ended(code, **details):
    return {"state": {"terminated": {"exitCode": code, **details}}}


@pytest.mark.parametrize(
    ("status", "printed"),
    [
        ({"phase": "Failed", "reason": "Evicted"}, ("Evicted", False, 0, 0, 0)),
        (
            {"phase": "Running", "containerStatuses": [RUNNING | {"restartCount": 2}]},
            ("Running", True, 1, 1, 2),
        ),
        ({"phase": "Failed", "containerStatuses": [_ended(137, signal=9)]}, ("Signal:9", False, 0, 1, 0)),
        ({"phase": "Pending", "initContainerStatuses": [_ended(0), RUNNING]}, ("Init:1/2", False, 0, 0, 0)),
        ({"phase": "Pending", "initContainerStatuses": [_ended(3)]}, ("Init:ExitCode:3", False, 0, 0, 0)),
        ({"containerStatuses": [_ended(0, reason="Completed"), RUNNING]}, ("NotReady", False, 1, 2, 0)),
        (
            {"conditions": READY, "containerStatuses": [_ended(0, reason="Completed"), RUNNING]},
            ("Running", True, 1, 2, 0),
        ),
    ],
)
def test_a_status_with_no_pod_is_counted_by_itself(status, printed):
    assert kubectl_columns(status, None) == printed


def test_a_sidecar_counts_and_a_finished_init_container_does_not():
    inits = [{"name": "setup"}, {"name": "proxy", "restartPolicy": "Always"}]
    status = {
        "phase": "Running",
        "initContainerStatuses": [
            {"name": "setup", "restartCount": 5} | _ended(0),
            {"name": "proxy", "restartCount": 1} | RUNNING,
        ],
        "containerStatuses": [{"name": "app", "restartCount": 2} | RUNNING],
    }
    pod = {"spec": {"initContainers": inits, "containers": [{"name": "app"}]}}
    assert kubectl_columns(status, pod) == ("Running", True, 2, 2, 3)
