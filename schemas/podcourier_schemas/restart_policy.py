"""Whether a kubelet starts a container again after it has exited, by the pod's spec."""

from typing import Any

from podcourier_schemas.kubernetes import Json


def is_sidecar(init: Json) -> bool:
    return init.get("restartPolicy") == "Always"


def _may_match(rule: Any, exit_code: int) -> bool:
    """A rule of an unknown form counts as a match, so that an exit is never wrongly taken for the last."""
    match rule:
        case {"exitCodes": {"operator": "In" | "NotIn" as operator, **rest}}:
            values = rest.get("values") or []
            return not isinstance(values, list) or (exit_code in values) == (operator == "In")
        case _:
            return True


def matches_restart_rule(container: Json, exit_code: int) -> bool:
    """Every action of `restartPolicyRules` restarts the container, alone or with the whole pod."""
    rules = container.get("restartPolicyRules")
    return isinstance(rules, list) and any(_may_match(rule, exit_code) for rule in rules)


def is_restarted(container: Json, pod_policy: str | None, exit_code: int, is_init: bool = False) -> bool:
    """The container's rules count first, then its own policy, then the pod's, which is Always by default."""
    if matches_restart_rule(container, exit_code):
        return True
    policy = container.get("restartPolicy") or pod_policy
    if policy == "OnFailure" or (is_init and not is_sidecar(container) and policy != "Never"):
        return exit_code != 0
    return policy != "Never"
