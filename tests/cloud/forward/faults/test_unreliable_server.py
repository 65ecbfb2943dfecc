"""An API server that fails some requests, behind a load balancer that cuts idle connections."""

import itertools
import time

import pytest

from podcourier.cloud.forward.kube import client
from podcourier.cloud.forward.plan.names import LEASES, NODES, PODS
from tests.cloud.forward.balancer import Balancer, is_list
from tests.cloud.forward.records import with_pod, with_status
from tests.support.programs import wait_for_value, wait_until
from tests.support.samples.sites import record, removal


@pytest.fixture
def start_behind(rig, cluster, tmp_path, cleanup):
    def start(*refusal, **settings):
        balancer = cleanup.enter_context(Balancer(cluster, tmp_path, *refusal, **settings))
        rig.start(kubeconfig=balancer.kubeconfig)
        cleanup.callback(rig.stop)
        return balancer

    return start


def every(nth, status, applies):
    counter = itertools.count(1)
    return lambda request: status if applies(request) and next(counter) % nth == 0 else None


def test_a_list_goes_on_from_the_page_that_failed(rig, start_behind, monkeypatch, caplog):
    site = rig.site()
    rig.start()
    site.report(*(record(f"pos-{n}") for n in range(12)))
    rig.settle(site)
    rig.stop()
    monkeypatch.setattr(client, "_PAGE_SIZE", 2)
    site.report(record("new"))
    balancer = start_behind(every(5, 503, lambda request: is_list(request) and request.path == PODS))
    wait_for_value(lambda: rig.states(site)["uid-new"], "done")
    assert balancer.lists_begun.count(PODS) == 1 and f"cannot list {PODS}" in caplog.text


def test_a_watch_that_is_cut_or_refused_is_resumed_with_no_list(rig, cluster, start_behind):
    site = rig.site()
    site.report(record("pos"))
    balancer = start_behind(every(2, 503, lambda request: "watch" in request.query), idle_s=1.2)
    rig.settle(site)
    wait_until(lambda: balancer.watches_cut.count(PODS) >= 2)
    rig.catch_up()
    assert sorted(balancer.lists_begun) == sorted([LEASES, NODES, PODS])


def test_a_few_refused_writes_delay_only_their_own_pods(rig, start_behind):
    def refuse_one_pod(request):
        is_refused = "/pods/refused" in request.path
        if request.method != "GET":
            (refusals if is_refused else answers).append(time.monotonic())
        return 429 if is_refused else None

    def others_pass_during_a_retry_after():
        site.report(*(record(name, restarts=next(restarts)) for name in ("pos", "refused")))
        return len(refusals) > 1 and sum(refusals[-1] < at < refusals[-1] + 0.9 for at in answers) >= 3

    refusals, answers, site, restarts = [], [], rig.site(), itertools.count()
    start_behind(refuse_one_pod)
    site.report(record("refused"))
    wait_until(lambda: rig.error(site, "uid-refused"))
    wait_until(others_pass_during_a_retry_after)
    assert all(later - earlier >= 1 for earlier, later in itertools.pairwise(refusals))


def test_a_server_that_refuses_every_write_gets_a_pause(rig, start_behind):
    def refuse_pods(request):
        if request.method == "POST" and request.path.endswith("/pods"):
            refused_at.append(time.monotonic())
            return 429

    refused_at, site = [], rig.site()
    site.report(*(record(f"pos-{n}") for n in range(200)))
    start_behind(refuse_pods)
    wait_until(lambda: refused_at and refused_at[-1] - refused_at[0] >= 2)
    # Requests come in waves a second apart, and this thread may look only after the third.
    assert sum(at < refused_at[0] + 2 for at in refused_at) < 50


@pytest.mark.parametrize(
    ("method", "part", "logged"),
    [
        ("DELETE", "/pods/", "remove the pod"),
        ("PATCH", "/pods/", "write the pod"),
        ("POST", "/leases", "write the Lease"),
    ],
)
def test_every_counted_error_is_in_the_log(rig, cluster, start_behind, caplog, method, part, logged):
    site = rig.site()
    start_behind(lambda request: 500 if request.method == method and part in request.path else None)
    site.report(record("pos"))
    wait_until(lambda: cluster.mirror(site.node, "uid-pos"))
    if method == "DELETE":
        site.report(removal("pos"))
    wait_until(lambda: rig.stats.forward_errors >= 3)
    # An error that lasts a few seconds also gets a line of another kind, which says that forwarding is held up.
    lines = [line for line in caplog.messages if f"The forwarder cannot {logged}" in line]
    assert len(lines) == 1 and "the balancer refuses" in lines[0]


def test_an_answer_that_the_forwarder_expects_is_no_error(rig, cluster):
    """A missing namespace is created, and a mirror that no patch may revive is replaced."""
    site, job = rig.site(), with_pod(record("job"), restartPolicy="Never")
    ended = [{"name": "app", "state": {"terminated": {"exitCode": 1}}}]
    rig.start()
    for report in (with_status(job, containerStatuses=ended), job):
        site.report(report)
        rig.settle(site)
    assert cluster.table(site.node)["uid-job"][1] == "Running" and rig.stats.forward_errors == 0
