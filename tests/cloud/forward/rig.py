"""A cluster seen as its admin, and a forwarder that runs against it as the shipped service account."""

import json
import re
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import yaml

from podcourier.cloud.forward.forwarder import Forwarder
from podcourier.cloud.forward.plan.names import LEASES
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.watch import poll
from tests.support.programs import ROOT, wait_for_value, wait_until
from tests.support.samples.sites import FakeSite, record, rows
from tests.support.servers import ControlPlane

MANIFESTS = ROOT / "deploy" / "kubernetes"
TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
EDGE = {"podcourier/edge": "true"}


def condition(thing, kind="Ready"):
    return next((c for c in thing["status"].get("conditions", ()) if c["type"] == kind), {})


def uid_of(thing):
    return thing and thing["metadata"]["uid"]


def cells_of(row):
    _, ready, status, restarts, *_ = row["cells"]
    return ready, status, int(restarts.split()[0])


class Cluster(ControlPlane):
    def __init__(self, folder, node_grace):
        super().__init__(folder, controllers=True, node_grace=node_grace)

    def __enter__(self):
        try:
            self._install()
        except BaseException:
            self.down()
            raise
        return self

    def __exit__(self, *_):
        self.down()

    def _install(self):
        self.kubectl("apply", "-f", MANIFESTS / "rbac.yaml", "-f", MANIFESTS / "guardrails.yaml")
        self.token = self.token_of("podcourier-system", "podcourier-cloud")
        self.forwarder_kubeconfig = self.write_kubeconfig(
            self.folder / "forwarder.kubeconfig", token=self.token
        )

    def token_of(self, namespace, account):
        return self.kubectl("-n", namespace, "create", "token", account, "--duration=2h").strip()

    def write_kubeconfig(self, path, cluster=None, **user):
        cluster = {"server": self.server, "certificate-authority": self.authority} | (cluster or {})
        config = {
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "me", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "me"}}],
        }
        path.write_text(yaml.safe_dump(config))
        return path

    def refusal_of(self, namespace, spec, *as_user, **metadata):
        """The API server's error for creating this pod, or an empty string."""
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial", **metadata}, "spec": spec}
        return self.complaint("-n", namespace, *as_user, "create", "-f", "-", input=json.dumps(pod))

    def complaint(self, *arguments, input=None):
        """The API server's error for a dry run of this kubectl command, or an empty string."""
        try:
            self.kubectl(*arguments, "--dry-run=server", input=input)
        except AssertionError as error:
            return str(error)
        return ""

    def pod_writes(self):
        """The API server's own count of writes to pods since it started."""
        counts = re.findall(
            r"^apiserver_request_total\{(.*)\} (\d+)$", self.kubectl("get", "--raw=/metrics"), re.M
        )
        is_write = re.compile('resource="pods".*verb="(POST|PUT|PATCH|DELETE)"').search
        return sum(int(count) for labels, count in counts if is_write(labels))

    def node(self, name):
        return self.call("GET", f"/api/v1/nodes/{name}")

    def lease(self, name):
        return self.call("GET", f"{LEASES}/{name}")

    def add_node(self, name, labels=EDGE, **fields):
        return self.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, **fields})

    def add_namespace(self, name, labels=None):
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        self.await_namespace(name)

    def await_namespace(self, name):
        """It takes no ordinary pod until a controller has made its service account."""
        wait_until(lambda: self.call("GET", f"/api/v1/namespaces/{name}/serviceaccounts/default"))

    def add_pod(self, namespace, name, node, **metadata):
        """An ordinary pod, bound to `node`."""
        self.await_namespace(namespace)
        spec = {"nodeName": node, "containers": [{"name": "app", "image": "shop/pos:1"}]}
        body = {"metadata": {"name": name, **metadata}, "spec": spec}
        return self.call("POST", f"/api/v1/namespaces/{namespace}/pods", body)

    def path_of(self, pod):
        return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"

    def again(self, pod):
        return self.call("GET", self.path_of(pod))

    def pods_on(self, node):
        return self.call("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={node}")["items"]

    def mirror(self, node, uid):
        """The mirror of the site's pod with this UID."""
        mirrors = (
            p for p in self.pods_on(node) if p["metadata"].get("annotations", {}).get("podcourier/uid") == uid
        )
        return next(mirrors, None)

    def table(self, node):
        """By the site's UID: READY, STATUS and RESTARTS as the API server prints them for kubectl."""
        path = f"/api/v1/pods?fieldSelector=spec.nodeName={node}"
        printed = {}
        for row in self.call("GET", path, accept=TABLE)["rows"]:
            metadata = row["object"]["metadata"]
            printed[metadata.get("annotations", {}).get("podcourier/uid", metadata["uid"])] = cells_of(row)
        return printed


class AnnouncedSite(FakeSite):
    """Notifies the forwarder of each commit, as the consumer does."""

    def __init__(self, rig, node, **settings):
        super().__init__(rig.database, node, **settings)
        self._rig = rig

    def send(self, report, now=None):
        ack = super().send(report, now)
        self._rig.changes.announce(self.commits)
        poll(self._rig.database, self._rig.changes)  # For what a test has written to the store itself.
        return ack


class Rig:
    """Each test gets unique names, so that tests can share a cluster."""

    def __init__(self, cluster, database):
        self.cluster, self.database = cluster, database
        self.changes, self.stats = Changes(), Stats()
        self.namespace = f"mirrors-{secrets.token_hex(3)}"
        self._running = None

    def __enter__(self):
        self.cluster.call("DELETE", "/api/v1/nodes")
        return self

    def __exit__(self, *_):
        self.stop()

    def site(self, name=None, **settings):
        return AnnouncedSite(self, name or f"shop-{secrets.token_hex(3)}", **settings)

    def settings(self, **settings):
        usual = {"kubeconfig": self.cluster.forwarder_kubeconfig, "create_nodes": True}
        return ForwardSettings(**usual | {"mirror_namespace": self.namespace} | settings)

    def flags(self):
        """The usual settings, for a command."""
        kubeconfig = self.cluster.forwarder_kubeconfig
        return ["--kubeconfig", kubeconfig, "--create-nodes", "--mirror-namespace", self.namespace]

    def start(self, **settings):
        forwarder = Forwarder(self.settings(**settings), self.database, self.changes, self.stats)
        stop, thread = threading.Event(), ThreadPoolExecutor(1)
        self._running = stop, thread.submit(forwarder.run, stop)
        thread.shutdown(wait=False)

    def stop(self):
        """Raises any exception that ended the forwarder."""
        if self._running:
            (stop, ending), self._running = self._running, None
            stop.set()
            ending.result(60)

    def states(self, site):
        query = "SELECT uid, forward_state FROM pods WHERE node = :node"
        return dict(rows(self.database, query, node=site.node))

    def error(self, site, uid):
        query = "SELECT forward_error FROM pods WHERE node = :node AND uid = :uid"
        return rows(self.database, query, node=site.node, uid=uid)[0][0] or ""

    def settle(self, site, **otherwise):
        """Wait until each pod is done, or in the state given under its name."""
        expected = dict.fromkeys(self.states(site), "done") | {
            f"uid-{n}": state for n, state in otherwise.items()
        }
        wait_for_value(lambda: self.states(site), expected)

    def catch_up(self):
        """Wait until the forwarder has dealt with all that came before, so that "nothing happened" can be seen."""
        marker = self.site()
        self.cluster.add_node(marker.node)
        marker.report(record("marker"))
        first = wait_until(lambda: self.cluster.mirror(marker.node, "uid-marker"))
        self.cluster.call("DELETE", self.cluster.path_of(first))
        wait_until(
            lambda: uid_of(self.cluster.mirror(marker.node, "uid-marker")) not in (None, uid_of(first))
        )
        self.settle(marker)
