"""A site or the API server goes away, or writes must be slowed down."""

import json
import ssl
import threading
import time
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from podcourier.cloud.forward.plan.names import LEASES
from tests.cloud.forward.records import RUNNING
from tests.cloud.forward.rig import Cluster, Rig, condition
from tests.support.programs import wait_for_value, wait_until
from tests.support.samples.sites import record, removal, rows


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    """Controllers recover slowly from an outage, so these tests get their own. They never mark a Node unready."""
    with Cluster(tmp_path_factory.mktemp("own-cluster"), node_grace="1h") as plane:
        yield plane


def test_f19_where_no_controller_marks_a_silent_node_the_forwarder_does(own_cluster, sqlite_database):
    def readiness():
        things = own_cluster.node(site.node), own_cluster.mirror(site.node, "uid-pos")
        return [condition(thing)["status"] for thing in things]

    with Rig(own_cluster, sqlite_database) as rig:
        site = rig.site()
        rig.start()
        site.report(record("pos"))
        rig.settle(site)
        wait_until(lambda: own_cluster.lease(site.node))
        rig.stop()
        site.bye()
        own_cluster.call("PATCH", f"{LEASES}/{site.node}", {"spec": {"leaseDurationSeconds": 1}})
        rig.start()
        wait_for_value(readiness, ["Unknown", "False"])
        site.report()
        wait_for_value(readiness, ["True", "True"])
        site.report(removal("pos"))
        wait_for_value(lambda: own_cluster.pods_on(site.node), [])


def test_after_an_outage_of_the_api_server_each_changed_pod_takes_one_write(
    own_cluster, sqlite_database, writes
):
    with Rig(own_cluster, sqlite_database) as rig:
        site, names = rig.site(), [f"pos-{n}" for n in range(20)]
        rig.start()
        site.report(*map(record, names))
        rig.settle(site)
        before = own_cluster.pod_writes()

        own_cluster.stop_api()
        assert before > 0 and "Cannot reach" in wait_until(lambda: rig.stats.problems["forwarder"])
        sent = len(writes(site.node))
        for restarts in range(1, 11):
            site.report(*(record(name, restarts=restarts) for name in names[:5]))
        site.report(removal(names[5]))
        assert rows(rig.database, "SELECT count(*) FROM history") == [(20 + 50 + 1,)]
        rig.settle(site, **dict.fromkeys(names[:5], "pending"))
        wait_until(lambda: "Cannot reach the API server" in rig.error(site, "uid-pos-0"))
        assert rows(rig.database, "SELECT uid FROM forward_rows WHERE mirror_uid IS NULL") == []

        own_cluster.start_api()
        rig.settle(site)
        changed = {f"uid-{name}": ("1/1", "Running", 10) for name in names[:5]}
        unchanged = {f"uid-{name}": RUNNING for name in names[6:]}
        wait_for_value(lambda: own_cluster.table(site.node), changed | unchanged)
        assert own_cluster.pod_writes() == 6
        rig.catch_up()
        assert len(writes(site.node)) == sent + 6 and rig.stats.problems["forwarder"] is None


@contextmanager
def overloaded(cluster, namespace, retry_after):
    """A webhook has the API server answer 429 to each create or delete of a pod there. Yields their times."""
    refused_at = []

    class Refusal(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            refused_at.append(time.monotonic())
            status = {"code": 429, "message": "too busy", "details": {"retryAfterSeconds": retry_after}}
            review["response"] = {"uid": review.pop("request")["uid"], "allowed": False, "status": status}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

    def is_in_force():
        trial = {"metadata": {"name": "trial"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        with suppress(AssertionError):
            cluster.call("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", trial)
        return refused_at

    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    certificate = Path(cluster.authority)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusal) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        webhook = {
            "name": "busy.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": b64encode(certificate.read_bytes()).decode(),
            },
            "rules": [pods | {"operations": ["CREATE", "DELETE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
        try:
            cluster.call("POST", path, {"metadata": {"name": namespace}, "webhooks": [webhook]})
            wait_until(is_in_force)
            refused_at.clear()
            yield refused_at
        finally:
            cluster.call("DELETE", f"{path}/{namespace}")
            server.shutdown()


def test_retry_after_is_obeyed(rig, cluster):
    cluster.add_namespace(rig.namespace)
    site = rig.site()
    with overloaded(cluster, rig.namespace, retry_after=1) as refused_at:
        rig.start()
        site.report(record("pos"))
        wait_until(lambda: len(refused_at) >= 3)
        assert refused_at[2] - refused_at[0] >= 2  # Back-off alone would have taken 0.6 s.
        wait_until(lambda: "too busy" in rig.error(site, "uid-pos"))
        assert rig.states(site) == {"uid-pos": "pending"}
    rig.settle(site)


def test_a_real_pods_deletion_that_keeps_failing_is_retried_with_backoff(rig, cluster):
    site = rig.site()
    cluster.add_node(site.node)
    cluster.add_namespace(rig.namespace)
    pod = cluster.add_pod(rig.namespace, "pos", site.node)
    cluster.call("DELETE", cluster.path_of(pod))
    site.report_live()
    with overloaded(cluster, rig.namespace, retry_after=0) as refused_at:
        rig.start()
        wait_until(lambda: len(refused_at) >= 7)
    assert refused_at[6] - refused_at[0] > 2.5  # At the first delay each time, it would take at most 1.2 s.
    wait_for_value(lambda: cluster.again(pod), None)


def test_a_credential_plugin_that_fails_at_the_start_is_waited_for(rig, cluster, tmp_path):
    plugin = {"command": "cat", "args": [str(tmp_path / "credential.json")]}
    site = rig.site()
    rig.start(kubeconfig=cluster.write_kubeconfig(tmp_path / "kubeconfig", exec=plugin))
    site.report(record("pos"))
    wait_until(lambda: "credential plugin" in rig.error(site, "uid-pos"))
    (tmp_path / "credential.json").write_text(json.dumps({"status": {"token": cluster.token}}))
    rig.settle(site)


def test_the_rate_limit_spaces_writes(rig):
    site, started = rig.site(), time.monotonic()
    site.report(*(record(f"pos-{n}") for n in range(15)))
    rig.start(rate=10)
    rig.settle(site)
    assert time.monotonic() - started > 2.8  # A create and a patch for each, less the burst.


def test_a_lease_does_not_wait_behind_pod_writes(rig, cluster):
    site = rig.site()
    cluster.add_node(site.node)
    site.report(*(record(f"pos-{n}") for n in range(50)))
    rig.start(rate=0.001)
    for _ in range(2):
        lease = wait_until(lambda: cluster.lease(site.node))
        cluster.call("DELETE", f"{LEASES}/{site.node}")
    assert lease["spec"]["holderIdentity"] == site.node and len(cluster.pods_on(site.node)) <= 1
