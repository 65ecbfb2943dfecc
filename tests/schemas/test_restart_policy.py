import pytest

from podcourier_schemas.restart_policy import is_restarted


def ruled(operator, *values):
    rule = {"action": "Restart", "exitCodes": {"operator": operator, "values": list(values)}}
    return {"restartPolicy": "Never", "restartPolicyRules": [rule]}


@pytest.mark.parametrize(
    ("container", "pod_policy", "is_init", "restarted_after"),
    [
        ({}, None, False, [0, 1, 42]),
        ({}, "Always", False, [0, 1, 42]),
        ({}, "OnFailure", False, [1, 42]),
        ({}, "Never", False, []),
        ({"restartPolicy": "Always"}, "Never", False, [0, 1, 42]),
        ({"restartPolicy": "Never"}, "Always", False, []),
        ({}, "Always", True, [1, 42]),
        ({}, "Never", True, []),
        ({"restartPolicy": "Always"}, "Never", True, [0, 1, 42]),
        (ruled("In", 42), "Never", False, [42]),
        (ruled("NotIn", 0, 42), "Always", True, [1]),
        (ruled("Above", 1), "Never", False, [0, 1, 42]),
    ],
)
def test_the_exit_codes_after_which_a_container_runs_again(container, pod_policy, is_init, restarted_after):
    assert [c for c in (0, 1, 42) if is_restarted(container, pod_policy, c, is_init)] == restarted_after
