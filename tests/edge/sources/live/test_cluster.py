"""A real API server as the site's own cluster."""

import http.client
import json
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from podcourier.enroll.certificates import issue, new_authority
from tests.edge.sources.samples import CANARY, capture_once, read, watching, web_server, words
from tests.support.programs import ROOT, wait_for_value, wait_until
from tests.support.samples.files import save

RUNNING = {"name": "app", "ready": True, "restartCount": 0, "state": {"running": {}}}
CRASHING = {
    "name": "app",
    "ready": False,
    "restartCount": 2,
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
}


class SiteCluster:
    """There is no kubelet, so the statuses are written by hand."""

    def __init__(self, plane):
        self.plane = plane

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self.plane.port, context=self.plane.tls)

    def call(self, method, path, body=None):
        return self.plane.call(method, f"/api/v1/namespaces/default/{path}", body)

    def create(self, name, **annotations):
        container = {"name": "app", "image": "till:1", "env": [{"name": "DB_PASSWORD", "value": CANARY}]}
        metadata = {"name": name, "annotations": {"note": CANARY, **annotations}}
        spec = {"containers": [container], "nodeName": "edge-1", "terminationGracePeriodSeconds": 0}
        return self.call("POST", "pods", {"metadata": metadata, "spec": spec})

    def set_status(self, name, container):
        self.call(
            "PATCH", f"pods/{name}/status", {"status": {"phase": "Running", "containerStatuses": [container]}}
        )

    def expire_history(self):
        """Compact etcd, as the API server does every five minutes, and empty the server's own cache."""
        newest = self.call("POST", "configmaps", {"metadata": {"name": "filler"}})["metadata"]
        ports = dict(line.split("=") for line in (self.plane.folder / "env").read_text().split())
        etcd = http.client.HTTPConnection("127.0.0.1", int(ports["ETCD_PORT"]))
        self.plane.stop_api()
        etcd.request("POST", "/v3/kv/compaction", json.dumps({"revision": newest["resourceVersion"]}))
        assert etcd.getresponse().status == 200
        etcd.close()
        self.plane.start_api()

    def token_of_a_reader(self, name):
        self.call("POST", "serviceaccounts", {"metadata": {"name": name}})
        self.plane.kubectl(
            "create", "clusterrolebinding", name, "--clusterrole=pods", f"--serviceaccount=default:{name}"
        )
        return self.call("POST", f"serviceaccounts/{name}/token", {"spec": {}})["status"]["token"]


@pytest.fixture(scope="module")
def prepared(control_plane):
    cluster = SiteCluster(control_plane)
    wait_until(lambda: control_plane.kubectl("create", "serviceaccount", "default", check=False))
    control_plane.kubectl("create", "clusterrole", "pods", "--verb=list,watch", "--resource=pods")
    return cluster


@pytest.fixture
def cluster(prepared):
    yield prepared
    prepared.call("DELETE", "pods")


@pytest.fixture
def tap(cluster, tmp_path):
    """Passes requests on to the API server, and keeps the lines of its answers."""

    def pass_on(request):
        connection = cluster.connect()
        path = server.rewrite(request.path)
        connection.request("GET", path, headers={"Authorization": request.headers["Authorization"]})
        with connection.getresponse() as response:
            request.wfile.write(f"HTTP/1.0 {response.status} \r\n\r\n".encode())
            for line in response:
                server.answers.append(json.loads(line))
                request.wfile.write(line)
        connection.close()

    with web_server(pass_on) as server:
        server.answers, server.rewrite, server.token_file = [], str, tmp_path / "token"
        save(server.token_file, cluster.plane.admin_token)
        config = {
            "clusters": [{"name": "site", "cluster": {"server": server.url}}],
            "users": [{"name": "agent", "user": {"tokenFile": "token"}}],
            "contexts": [{"name": "site", "context": {"cluster": "site", "user": "agent"}}],
        }
        save(tmp_path / "kubeconfig", config)
        server.source = f"kubernetes:{tmp_path}/kubeconfig"
        yield server


def queries(tap):
    return [parse_qs(urlsplit(path).query) for path, _ in list(tap.requests)]


def test_sql_follows_a_pod_through_each_step_and_through_an_outage_of_the_api_server(cluster, pipeline):
    cluster.create("db", **{"kubernetes.io/config.mirror": "static-db"})
    cluster.create("ours", **{"kubernetes.io/config.mirror": "x", "podcourier/uid": "x"})
    pipeline.start_edge(f"kubernetes:{cluster.plane.kubeconfig}", interval="1h")
    pipeline.shows("uid, status", ("static-db", "Pending"))

    cluster.create("till")
    for container in (RUNNING, CRASHING, RUNNING):
        cluster.set_status("till", container)
    cluster.call("DELETE", "pods/till")
    pipeline.wait_for_rows("SELECT 1 FROM history WHERE removed")
    steps = [word for word in pipeline.status_history("till") if word != "Terminating"]
    assert steps == ["Pending", "Running", "CrashLoopBackOff", "Running", "removed"]

    cluster.plane.stop_api()
    assert "nothing listens there" in pipeline.source_error()
    pipeline.shows("name, stale", ("db", 1))
    cluster.plane.start_api()
    pipeline.shows("name, stale", ("db", 0))
    assert pipeline.history_of_a_restart() == []
    assert pipeline.status_history("db") == ["Pending"]
    assert pipeline.leaks() == []


def test_a_crashs_log_is_read_with_the_manifests_rights_and_not_without(cluster, tmp_path):
    now, plane, tls = datetime.now(UTC), cluster.plane, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pair = issue(new_authority(now), "edge-1", now + timedelta(days=1))
    (tmp_path / "kubelet.pem").write_text(pair.certificate_pem + pair.key_pem)
    tls.load_cert_chain(tmp_path / "kubelet.pem")
    plane.kubectl("apply", "-f", ROOT / "deploy/kubernetes/edge-cluster.yaml")
    access = yaml.safe_load(plane.kubeconfig.read_text())
    token = plane.kubectl("-n", "podcourier-edge", "create", "token", "podcourier-edge").strip()
    access["users"][0]["user"] = {"token": token}
    save(tmp_path / "account", access)
    cluster.create("till")
    ended = {"terminated": {"exitCode": 3, "containerID": "containerd://first"}}
    cluster.set_status("till", CRASHING | {"lastState": ended})

    def logs():
        return [each.text or each.why_missing for each in capture_once(f"kubernetes:{tmp_path}/account")]

    assert "Grant these credentials `get` on pods/log" in wait_until(logs)[0]
    plane.kubectl("apply", "-f", ROOT / "deploy/kubernetes/crash-logs/cluster-rights.yaml")
    line = f"2026-01-01T00:00:00.1Z login {CANARY}\n".encode()
    with web_server(lambda request: request.reply(line), tls=tls) as kubelet:
        status = {
            "addresses": [{"type": "Hostname", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.server_port}},
        }
        plane.call("POST", "/api/v1/nodes", {"metadata": {"name": "edge-1"}, "status": status})
        wait_for_value(logs, ["login [redacted]"])
    assert kubelet.requests[-1][0].startswith("/containerLogs/default/till/app?previous=true")


def test_a_long_list_is_read_in_pages_and_again_if_it_expires_between_two(cluster, tap):
    for number in range(105):
        cluster.create(f"p{number}")
    assert len(read(tap.source).records) == 105
    assert ["continue" in query for query in queries(tap)] == [False, True]

    [old] = queries(tap)[1]["continue"]
    cluster.expire_history()
    expired = iter([f"/api/v1/pods?limit=100&continue={old}"])
    tap.rewrite = lambda path: next(expired, path) if "continue=" in path else path
    snapshot = read(tap.source)
    assert 410 in [answer.get("code") for answer in tap.answers]
    assert (len(snapshot.records), snapshot.error) == (105, None)


def test_a_watch_that_has_expired_is_followed_by_a_list(cluster, tap):
    cluster.create("old")

    def too_late(path):
        if "watch=" not in path:
            return path
        tap.rewrite = str
        cluster.call("DELETE", "pods/old")
        cluster.create("new")
        return "/api/v1/pods?watch=true&resourceVersion=1"

    tap.rewrite = too_late
    with watching(tap.source) as sightings:
        sightings.until(lambda now: set(words(now)) == {"new"})
    assert [answer["object"]["code"] for answer in tap.answers if answer.get("type") == "ERROR"] == [410]
    assert [(set(words(each)), each.error) for each in sightings] == [({"old"}, None), ({"new"}, None)]


def test_a_watch_goes_on_from_its_bookmark_with_a_rotated_token(cluster, tap):
    first, second = map(cluster.token_of_a_reader, ("first", "second"))
    for token in (second, first):  # A new right takes a moment to reach the authorizer.
        save(tap.token_file, token)
        wait_until(lambda: read(tap.source).whole)
    tap.rewrite = lambda path: f"{path}&fieldSelector=metadata.name!=hidden"
    with watching(tap.source, timeout=5) as sightings:
        wait_until(lambda: "watch" in queries(tap)[-1])
        save(tap.token_file, second)
        cluster.plane.kubectl("delete", "clusterrolebinding", "first")
        version = cluster.create("hidden")["metadata"]["resourceVersion"]  # Only a bookmark can tell of it.
        wait_until(lambda: int(queries(tap)[-1].get("resourceVersion", [0])[0]) >= int(version))
        assert "BOOKMARK" in [answer.get("type") for answer in tap.answers]
        assert tap.requests[-1][1]["Authorization"] == f"Bearer {second}"
        cluster.create("till")
        assert not sightings.until(lambda now: "till" in words(now)).error


def test_an_https_source_takes_a_token_and_a_ca_and_notices_a_new_token(cluster, tmp_path):
    cluster.create("till")
    url, token = f"{cluster.plane.server}/api/v1/pods", tmp_path / "token"
    save(token, "expired")
    assert "certificate is not trusted" in read(url, token_file=token).error
    with watching(url, token_file=token, ca_file=Path(cluster.plane.authority), interval=0.2) as sightings:
        sightings.until(lambda now: "401 Unauthorized" in now.error)
        save(token, f"{cluster.plane.admin_token}\r\n")
        sightings.until(lambda now: words(now) == {"till": "Pending"} and not now.error)
