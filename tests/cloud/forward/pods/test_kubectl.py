"""kubectl, the store and the site agree on READY, STATUS and RESTARTS."""

import random
from contextlib import closing
from operator import itemgetter

from podcourier.cloud.store.database import open_store
from podcourier_schemas.columns import kubectl_columns
from tests.cloud.forward.records import DELETING
from tests.cloud.forward.rig import RESTRICTED, TABLE, Rig, cells_of
from tests.edge.sources.samples import read
from tests.support.network.subscriber import ROOT, retained
from tests.support.programs import wait_for_value
from tests.support.samples.sites import rows

STORED = (
    "SELECT uid, ready_containers || '/' || total_containers, status, restarts FROM pods WHERE node = :node"
)
STATES = [
    *[{"running": {}}] * 4,
    *[{"terminated": {"exitCode": 0, "reason": "Completed"}}] * 4,
    {"terminated": {"exitCode": 0}},
    {"terminated": {"exitCode": 1, "reason": "Error"}},
    {"terminated": {"exitCode": 137, "signal": 9}},
    {"terminated": {"exitCode": 3}},
    *({"waiting": {"reason": reason}} for reason in ("", "PodInitializing", "CrashLoopBackOff")),
    {},
]


def random_pod(rng):
    inits = [{"name": f"init-{n}", "image": "i"} for n in range(rng.choice([0, 0, 1, 2, 3]))]
    spec = {
        "restartPolicy": rng.choice(["Always", "Never", "OnFailure"]),
        "containers": [{"name": f"app-{n}", "image": "i"} for n in range(rng.randint(1, 3))],
        "initContainers": [init | rng.choice([{}, {"restartPolicy": "Always"}]) for init in inits],
    }
    return {"metadata": DELETING if rng.random() < 0.15 else {}, "spec": spec}


def random_status(rng, spec):
    """Includes statuses that no kubelet would write."""

    def statuses(containers):
        return [
            {"name": container["name"], "state": rng.choice(STATES), "restartCount": rng.randrange(4)}
            | {flag: rng.random() < 0.7 for flag in ("ready", "started")}
            for container in containers
            if rng.random() < 0.95
        ]

    conditions = [
        {"type": kind, "status": rng.choice(["True", "False"])} for kind in ("Ready", "Initialized")
    ]
    conditions.append({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"})
    return {
        "phase": rng.choice(["Pending", "Running", "Running", "Succeeded", "Failed", "Unknown"]),
        "reason": rng.choice(["", "", "", "Evicted", "NodeLost"]),
        "conditions": rng.sample(conditions, rng.randrange(4)),
        "initContainerStatuses": statuses(spec["initContainers"]),
        "containerStatuses": statuses(spec["containers"]),
    }


def stored(database, node):
    return {uid: tuple(cells) for uid, *cells in rows(database, STORED, node=node)}


def printed(cluster, namespace):
    """By node and name at the site, what the real kubectl prints."""
    get = ["-n", namespace, "get", "pods", "--no-headers"]
    names = cluster.kubectl(*get, "-o", "custom-columns=:metadata.name,:metadata.annotations.podcourier/pod")
    at_site = dict(map(str.split, names.splitlines()))
    lines = map(str.split, cluster.kubectl(*get).splitlines())
    return {at_site.get(name): (ready, status, restarts) for name, ready, status, restarts, *_ in lines}


def expected(public_rows, nodes):
    """The same from EXPECTED.tsv, for the files that `nodes` names. Of one name, the last row counts."""
    cells = itemgetter("ready", "status", "restarts")
    return {
        f"{nodes[row['file']]}/{row['namespace']}/{row['name']}": cells(row)
        for row in public_rows
        if row["file"] in nodes
    }


def test_our_columns_are_the_api_servers_for_random_pods(rig, cluster):
    rng, words = random.Random(4), set()
    cluster.add_namespace(rig.namespace)
    for n in range(40):
        pod = random_pod(rng)
        body = {"metadata": {"name": f"pod-{n}", "finalizers": ["example.com/hold"]}, "spec": pod["spec"]}
        path = cluster.path_of(cluster.call("POST", f"/api/v1/namespaces/{rig.namespace}/pods", body))
        if pod["metadata"]:
            cluster.call("DELETE", path)
        for _ in range(20):
            status = random_status(rng, pod["spec"])
            [row] = cluster.call("PATCH", f"{path}/status?dryRun=All", {"status": status}, TABLE)["rows"]
            ours = kubectl_columns(status, pod)
            assert (ours.ready_of_total, ours.status, ours.restarts) == cells_of(row), (pod, status)
            words.add(ours.status)
    assert words >= {"NotReady", "SchedulingGated", "Terminating", "Init:1/2", "Init:Signal:9", "ExitCode:3"}


def test_mirrors_of_random_pods_print_as_the_store_does_through_any_change(rig, cluster):
    rng, site = random.Random(5), rig.site()
    pods = {f"pod-{n}": random_pod(rng) for n in range(60)}
    rig.start()
    for _ in range(3):
        statuses = {name: random_status(rng, pod["spec"]) for name, pod in pods.items()}
        site.report(*({"UID": n, "Name": n, "Pod": pods[n], "Status": statuses[n]} for n in pods))
        rig.settle(site)
        wait_for_value(lambda: cluster.table(site.node), stored(rig.database, site.node))


def test_every_public_pod_is_mirrored_under_restricted_and_prints_as_expected(
    rig, cluster, public_pods, public_rows
):
    cluster.add_namespace(rig.namespace, RESTRICTED)
    assert "violates PodSecurity" in cluster.refusal_of(
        rig.namespace, {"containers": [{"name": "a", "image": "a"}]}
    )
    sites = {path: rig.site() for path in public_pods.iterdir() if path.suffix in (".json", ".yaml")}
    rig.start()
    for path, site in sites.items():
        site.report(*read(f"file:{path}").records.values())
    wanted = expected(public_rows, {path.name: site.node for path, site in sites.items()})
    wait_for_value(lambda: printed(cluster, rig.namespace), wanted)

    for path in (public_pods / "docker").iterdir():
        site = rig.site()
        site.report(*read(f"file:{path}").records.values())
        rig.settle(site)
        assert cluster.table(site.node) == stored(rig.database, site.node) != {}


def test_a_file_at_a_site_shows_in_the_store_on_the_feed_and_in_kubectl(
    cluster, db, mosquitto, start, public_pods, public_rows, tmp_path
):
    sample = "list-mixed-init-crashloop-2021.json"
    with closing(open_store(db)) as database, Rig(cluster, database) as rig:
        node = rig.site().node
        start("cloud", "--broker", mosquitto.url, "--db", db, *rig.flags())
        site = ["--node", node, "--source", f"file:{public_pods / sample}", "--state-dir", tmp_path / "state"]
        start("edge", "--broker", mosquitto.url, *site)
        wanted = expected(public_rows, {sample: node})
        wait_for_value(lambda: printed(cluster, rig.namespace), wanted)
        assert len(wanted) == 6 and stored(database, node) == cluster.table(node)
        wait_for_value(
            lambda: set(retained(mosquitto.port, f"{ROOT}/pods/#")), {f"{ROOT}/pods/{n}" for n in wanted}
        )
        assert cluster.kubectl("get", "node", node, "--no-headers").split()[1].startswith("Ready")
