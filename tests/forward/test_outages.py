"""The API server goes away or asks for patience, the store is swapped, or another process takes over."""

import json
import sqlite3
import ssl
import threading
import time
from base64 import b64encode
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from sqlalchemy import text

from podcourier.cloud.forward.names import LEASES
from podcourier.cloud.store import tables
from podcourier.cloud.store.database import open_store
from podcourier.cloud.watch import poll
from tests.forward.records import RUNNING
from tests.forward.rig import Cluster, Rig, uid_of
from tests.support.programs import wait_for_value, wait_until
from tests.support.sites import record, removal, rows


@pytest.fixture
def own_cluster(tmp_path):
    """Controllers take long to get over an outage, so other tests are spared it."""
    with Cluster(tmp_path / "cluster", node_grace="10m") as plane:
        yield plane


def test_after_an_outage_of_the_api_server_each_changed_pod_takes_one_write(own_cluster, store, writes):
    with Rig(own_cluster, store) as rig:
        site, names = rig.site(), [f"pos-{n}" for n in range(20)]
        rig.start()
        site.report(*map(record, names))
        rig.settle(site)
        before = own_cluster.pod_writes()

        own_cluster.stop_api()
        assert before > 0 and "Cannot reach" in wait_until(lambda: rig.vitals.problems["forwarder"])
        sent = len(writes(site.node))
        for restarts in range(1, 11):
            site.report(*(record(name, restarts=restarts) for name in names[:5]))
        site.report(removal(names[5]))
        assert rows(store, "SELECT count(*) FROM history") == [(20 + 50 + 1,)]
        rig.settle(site, **dict.fromkeys(names[:5], "pending"))
        wait_until(lambda: "Cannot reach the API server" in rig.error(site, "uid-pos-0"))

        own_cluster.start_api()
        rig.settle(site)
        changed = {f"uid-{name}": ("1/1", "Running", 10) for name in names[:5]}
        unchanged = {f"uid-{name}": RUNNING for name in names[6:]}
        wait_for_value(lambda: own_cluster.table(site.node), changed | unchanged)
        assert own_cluster.pod_writes() == 6
        rig.catch_up()
        assert len(writes(site.node)) == sent + 6 and rig.vitals.problems["forwarder"] is None


@contextmanager
def overloaded(cluster, namespace, retry_after):
    """A webhook has the API server answer 429 to each new pod there. Yields the times at which it did."""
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
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
        try:
            cluster.call("POST", path, {"metadata": {"name": namespace}, "webhooks": [webhook]})
            wait_until(
                lambda: (
                    cluster.refusal_of(namespace, {"containers": [{"name": "a", "image": "a"}]})
                    and refused_at
                )
            )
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


def test_an_emptied_store_costs_no_node_and_fills_again(cluster, database):
    with Rig(cluster, database) as rig:
        site = rig.site()
        rig.start()
        site.report(record("pos"), record("gone"))
        rig.settle(site)
        node = cluster.node(site.node)
        with database.writing() as connection:
            for table in tables.metadata.sorted_tables:
                connection.execute(table.delete())
        poll(database, rig.changes)

        site.stream, site.seq = "s2", 0
        site.report(record("pos", restarts=1))
        wait_for_value(lambda: cluster.table(site.node), {"uid-pos": ("1/1", "Running", 1)})
        rig.settle(site)
        assert uid_of(cluster.node(site.node)) == uid_of(node)


def test_a_backup_that_differs_only_in_what_was_forwarded_is_noticed(rig, cluster, store):
    site = rig.site()
    rig.start(create_nodes=False)
    site.report(record("pos"))
    rig.settle(site, pos="blocked")
    with closing(sqlite3.connect(str(store))) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        cluster.add_node(site.node)
        rig.settle(site)
        mirror = cluster.mirror(site.node, "uid-pos")
        backup.backup(live)
    rig.settle(site)
    assert uid_of(cluster.again(mirror)) == uid_of(mirror)


def test_forwarding_that_was_switched_off_in_the_store_is_switched_on_again(rig, store):
    site = rig.site()
    rig.start()
    site.report(record("pos"))
    rig.settle(site)
    with store.writing() as connection:
        connection.execute(text("DELETE FROM settings WHERE name = 'forwarding'"))
    rig.settle(site)


def test_forwarding_passes_between_the_processes_of_a_group(cluster, postgres, mosquitto, start):
    def arrives(restarts):
        site.report(record("pos", restarts=restarts))
        wait_for_value(lambda: cluster.table(site.node), {"uid-pos": ("1/1", "Running", restarts)})
        rig.settle(site)

    def terms():
        return [cloud.log.count("Forwarding to") for cloud in clouds]

    db = postgres.new_database()
    with closing(open_store(db)) as database, Rig(cluster, database) as rig:
        site, flags = rig.site(), ["--broker", mosquitto.url, "--db", db, "--group=main", *rig.flags()]
        clouds = [start("cloud", *flags) for _ in range(2)]
        arrives(0)
        mirror = cluster.mirror(site.node, "uid-pos")
        assert sorted(terms()) == [0, 1]

        clouds[terms().index(1)].kill()
        arrives(1)
        assert terms() == [1, 1]

        postgres.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted"
        )
        wait_for_value(lambda: sorted(terms()), [1, 2])
        arrives(2)
        assert uid_of(cluster.again(mirror)) == uid_of(mirror)
        assert clouds[terms().index(2)].stop() == 0
