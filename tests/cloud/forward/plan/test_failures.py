import pytest

from podcourier.cloud.forward.plan.failures import (
    ApiError,
    PodRetry,
    Recovery,
    is_worth_reporting,
    pod_recovery,
    pod_retry,
)
from podcourier.cloud.forward.plan.steps import Write
from tests.cloud.forward.plan.builders import mirror, real_pod

FINAL = ApiError("may not be transitioned", 422, {"causes": [{"reason": "FieldValueForbidden"}]})
OTHER_UID = ApiError("", 422, {"causes": [{"field": "metadata.uid"}]})


def write(method):
    return Write(method, "/", {"status": {}} if method == "PATCH" else {}, "write")


@pytest.mark.parametrize(
    ("method", "error", "cached", "expected"),
    [
        ("POST", ApiError("", 404, {"kind": "namespaces"}), None, Recovery.CREATE_NAMESPACE),
        ("POST", ApiError("", 409), None, Recovery.FAIL),
        ("PATCH", ApiError("", 404), mirror(), Recovery.DROP_FROM_CACHE),
        ("PATCH", OTHER_UID, mirror(), Recovery.DROP_FROM_CACHE),
        ("DELETE", ApiError("", 409), mirror(), Recovery.DROP_FROM_CACHE),
        ("PATCH", ApiError("", 409), mirror(), Recovery.PLAN_AGAIN),
        ("PATCH", ApiError("", 409), real_pod(), Recovery.FAIL),
        ("PATCH", FINAL, mirror(), Recovery.REPLACE_MIRROR),
        ("PATCH", FINAL, real_pod(), Recovery.FAIL),
        ("DELETE", FINAL, mirror(), Recovery.FAIL),
        ("PATCH", ApiError("", 500), mirror(), Recovery.FAIL),
    ],
)
def test_recovery_from_a_failed_pod_write(method, error, cached, expected):
    assert pod_recovery(write(method), error, cached, cached) is expected


def test_a_pod_that_the_watch_updated_during_the_write_stays_cached():
    assert pod_recovery(write("PATCH"), OTHER_UID, mirror(), mirror(uid="newer")) is Recovery.PLAN_AGAIN


@pytest.mark.parametrize(
    ("code", "reason", "expected"),
    [
        *((code, None, PodRetry("pending", 0.2, 10)) for code in (0, 401, 408, 429, 503)),
        *((code, None, PodRetry("blocked", 5, 300)) for code in (403, 422)),
        (403, "NamespaceTerminating", PodRetry("pending", 0.2, 10, namespace_terminating=True)),
    ],
)
def test_an_outage_is_retried_soon_and_a_refusal_slowly(code, reason, expected):
    assert pod_retry(ApiError("", code, {"causes": [{"reason": reason}]})) == expected


@pytest.mark.parametrize(("code", "failures", "expected"), [(403, 1, True), (409, 5, False), (409, 6, True)])
def test_a_nodes_conflicts_are_reported_only_when_they_persist(code, failures, expected):
    assert is_worth_reporting(ApiError("", code), failures) is expected
