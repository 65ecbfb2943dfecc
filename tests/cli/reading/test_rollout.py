"""One site for each way in which a roll-out of shop/till:2 can stand, through the real ingest and assessor."""

import json
import subprocess
import time
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.queries.rollout.gate import Gate
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.database import open_store
from tests.support.database_work import work_of
from tests.support.network.ports import free_port
from tests.support.programs import PODCOURIER, environment
from tests.support.samples.sites import DAY, MINUTE, FakeSite, assess, record, rows
from tests.support.samples.times import stamp

OLD, NEW = "shop/till:1", "shop/till:2"
DIGEST = f"sha256:{'ab' * 32}"
COMPOSE = {"com.docker.compose.service": "till"}
UNIT = {"PODMAN_SYSTEMD_UNIT": "till.service"}
RULES = parse_rules("expect: [{workload: till, nodes: tills}, {workload: till, nodes: tills=2, min: 2}]")


class Shop(FakeSite):
    """Its times are minutes ago."""

    def __init__(self, database, node):
        super().__init__(database, node, heartbeat=DAY)
        self.now = time.time()

    def runs(
        self, ago, image=NEW, *, uid="a", labels=COMPOSE, crashed=None, exited=None, change=None, **more
    ):
        at = self.now - ago * MINUTE
        pod = record(
            f"till-{uid}", uid=uid, at=at, image=image, labels=labels, restarts=int(bool(crashed)), **more
        )
        container = pod["Status"]["containerStatuses"][0]
        if crashed:
            container["lastState"] = self._exit(1, crashed)
        if exited is not None:
            container |= {"ready": False, "state": self._exit(exited, ago)}
            pod["Status"] |= {"phase": "Failed" if exited else "Succeeded", "conditions": []}
        if change:
            change(pod, container)
        self.report(pod, now=at)
        return self

    def _exit(self, code, ago):
        return {"terminated": {"exitCode": code, "finishedAt": stamp(self.now - ago * MINUTE)}}

    def removes(self, ago, uid="a"):
        at = self.now - ago * MINUTE
        self.report({"UID": uid, "Name": f"till-{uid}", "Removed": True, "At": round(at * 1000)}, now=at)
        return self


def spec_is_ahead(pod, container):
    container["imageID"] = "sha256:" + "ef" * 32
    pod["Pod"]["spec"]["containers"][0]["image"] = NEW


def has_digest(_, container):
    container["imageID"] = f"docker-pullable://shop/till@{DIGEST}"


def has_another_tag(_, container):
    container |= {"image": "shop/till:candidate", "imageID": "sha256:" + "cd" * 32}


def has_proxy(pod, container):
    proxy = container | {"name": "proxy", "image": "envoy:1"}
    container |= {"lastState": {}, "restartCount": 0}
    pod["Status"]["containerStatuses"].insert(0, proxy)


def init_fails(pod, container):
    waiting = {"waiting": {"reason": "ImagePullBackOff"}}
    pod["Pod"]["spec"]["initContainers"] = [{"name": "setup", "image": "setup:1"}]
    pod["Status"]["initContainerStatuses"] = [
        container | {"name": "setup", "image": "setup:1", "state": waiting}
    ]


ONE_OFF = COMPOSE | {"com.docker.compose.oneoff": "True"}
CASES = {
    "passed-respelt": lambda shop: shop.runs(11, "docker.io/shop/till:2"),
    "passed-by-digest": lambda shop: shop.runs(11, change=has_digest),
    "passed-retagged": lambda shop: shop.runs(12, waiting="ContainerCreating").runs(
        11, change=has_another_tag
    ),
    "passed-in-place": lambda shop: shop.runs(90, OLD).runs(11),
    "passed-beside-finished": lambda shop: shop.runs(90, OLD).runs(30, OLD, exited=0).runs(29, uid="b"),
    "passed-beside-one-off": lambda shop: shop.runs(30).runs(2, OLD, uid="b", labels=ONE_OFF),
    "passed-old-image-crashed": lambda shop: shop.runs(30, OLD, crashed=31).removes(20).runs(20, uid="b"),
    "passed-proxy-crashed": lambda shop: shop.runs(40, change=has_proxy).runs(
        30, crashed=30, change=has_proxy
    ),
    "passed-crashed-long-ago": lambda shop: shop.runs(900).runs(800, crashed=800),
    "passed-redeployed": lambda shop: shop.runs(30, exited=1).removes(20).runs(20, uid="b"),
    "passed-second-attempt": lambda shop: shop.runs(50, exited=1).runs(40, OLD).runs(20),
    "waiting-too-new": lambda shop: shop.runs(90, OLD).runs(5),
    "waiting-old": lambda shop: shop.runs(90, OLD),
    "waiting-spec-is-ahead": lambda shop: shop.runs(90, OLD, change=spec_is_ahead),
    "waiting-flapped": lambda shop: shop.runs(90).runs(6, waiting="ContainerCreating").runs(5),
    "waiting-starting": lambda shop: shop.runs(30, waiting="ContainerCreating"),
    "waiting-old-cannot-start": lambda shop: shop.runs(30, OLD, waiting="ImagePullBackOff"),
    "waiting-one-replica": lambda shop: shop.runs(90, OLD).runs(30, uid="b"),
    "waiting-one-namespace": lambda shop: shop.runs(90, OLD, namespace="test").runs(30, uid="b"),
    "waiting-too-few": lambda shop: shop.runs(30),
    "waiting-missing": lambda shop: shop.report(),
    "waiting-backlog": lambda shop: shop.runs(30).report(backlog=3),
    "waiting-rolled-back-long-ago": lambda shop: (
        shop.runs(900, exited=1).removes(800).runs(800, OLD, uid="b")
    ),
    "failed-crashed": lambda shop: shop.runs(40).runs(30, crashed=30),
    "failed-still-down": lambda shop: shop.runs(900).runs(800, exited=1),
    "failed-cannot-pull": lambda shop: shop.runs(90, OLD).runs(1, uid="b", waiting="ImagePullBackOff"),
    "failed-init": lambda shop: shop.runs(1, waiting="PodInitializing", change=init_fails),
    "failed-rolled-back": lambda shop: shop.runs(5, exited=1).removes(4).runs(4, OLD, uid="b"),
    "failed-unit": lambda shop: shop.runs(5, exited=1, labels=UNIT).removes(5).runs(5, uid="b", labels=UNIT),
    "failed-and-vanished": lambda shop: shop.runs(9).runs(5, exited=1).removes(4),
    "failed-then-silent": lambda shop: shop.runs(40).runs(30, crashed=30).bye(),
    "silent-offline": lambda shop: shop.runs(30).bye(),
    "silent-unseen": lambda shop: None,
    "unlisted-other": lambda shop: shop.report(record("db")),
    "unlisted-done": lambda shop: shop.runs(30, OLD, exited=0),
}


@pytest.fixture(scope="module")
def shops(module_db):
    with closing(open_store(module_db)) as database:
        for node, play in CASES.items():
            play(Shop(database, node))
        tills = {"waiting-too-few": "2", "waiting-missing": "1", "silent-unseen": "1"}
        label_sites(database, {node: {"is": node.split("-")[0], "tills": tills.get(node)} for node in CASES})
        assess(database, rules=RULES)
    return module_db


@pytest.fixture
def gate(run, shops):
    return lambda *flags, image=NEW: run("rollout", "status", "till", "--image", image, *flags, "--db", shops)


def test_each_site_has_the_state_that_its_name_says(gate):
    outcome = gate("-o", "json")
    expected = {node: node.split("-")[0] for node in CASES if not node.startswith("unlisted")}
    assert {row["node"]: row["state"] for row in json.loads(outcome.out)} == expected
    assert outcome.code == 1


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--node-selector is=passed", 0),
        ("--node-selector is=passed --for 1h", 75),
        ("--node-selector is=unlisted", 75),
        ("--node waiting-too-new --for 4m", 0),
        ("--node waiting-one-namespace -n default", 0),
        ("--node passed-respelt,silent-offline", 75),
        ("--node passed-respelt,mistyped", 75),
        ("--node passed-respelt,unlisted-other,waiting-old --node-selector is!=waiting", 0),
        ("--node passed-respelt,silent-offline --min 50%", 0),
        ("--node passed-respelt,silent-offline --min 50.1%", 75),
        ("--node waiting-old,failed-crashed --min 50%", 75),
        ("--node waiting-old,failed-crashed --min 51% --timeout 1h", 1),
        ("--node waiting-old --timeout 100ms", 75),
        ("--min 0%", 2),
        ("--min 90", 2),
        ("--image shop/till:", 2),
    ],
)
def test_the_exit_code_says_whether_the_share_has_passed_or_never_can(gate, flags, code):
    assert gate(*flags.split()).code == code


def test_the_detail_says_how_a_site_crashed_and_when_one_will_pass(gate):
    failed, waiting = json.loads(gate("--node", "failed-crashed,waiting-too-new", "-o", "json").out)
    assert failed["detail"] == "container app of till-a crashed with code 1"
    until = datetime.fromisoformat(waiting["since"]) + timedelta(minutes=10)
    assert waiting["detail"] == f"it passes if it stays up until {until:%Y-%m-%dT%H:%M:%SZ}"


def test_a_digest_is_matched_by_what_runs(gate):
    rows = json.loads(gate("-o", "json", image=f"shop/till@{DIGEST}").out)
    assert [row["node"] for row in rows if row["state"] in ("passed", "failed")] == ["passed-by-digest"]


def test_an_assessor_that_lags_lets_no_site_pass(run, store, sqlite_database):
    crashing, reverted = Shop(sqlite_database, "a").runs(30), Shop(sqlite_database, "b").runs(30)
    assess(sqlite_database)
    command = ("rollout", "status", "till", "--image", NEW, "--min", "1%", "--db", store)
    assert run(*command).code == 0
    crashing.runs(1, crashed=1)
    reverted.runs(1, OLD)
    assert run(*command).code == 75


def test_it_waits_and_a_site_that_is_between_two_pods_stays_in_the_count(start, store, sqlite_database):
    Shop(sqlite_database, "a").runs(30)
    slow = Shop(sqlite_database, "b").runs(30, OLD)
    third = Shop(sqlite_database, "c").runs(30, OLD)
    waiting = start("rollout", "status", "till", "--image", NEW, "--for=0", "--timeout=2m", "--db", store)
    waiting.wait_for_log("1 passed, 2 waiting")
    slow.removes(0)
    third.runs(0)
    waiting.wait_for_log("2 passed, 1 waiting")
    slow.runs(0, uid="b")
    waiting.wait_for_log("has passed. Of 3 sites")


def test_a_site_whose_label_is_removed_during_the_wait_leaves_the_count(sqlite_database):
    Shop(sqlite_database, "a").runs(30, OLD)
    label_sites(sqlite_database, {"a": {"pilot": "yes"}})
    gate = Gate(Filter(node_selector="pilot", workload="till"), NEW, timedelta())
    assert [each.state for each in gate.check(sqlite_database)] == ["waiting"]
    label_sites(sqlite_database, {"a": {"pilot": None}})
    assert gate.check(sqlite_database) == []


def test_a_store_that_is_away_a_closed_pipe_or_a_full_disk_is_no_verdict(run, store, sqlite_database):
    command = ("rollout", "status", "till", "--image", NEW, "--db")
    assert run(*command, f"postgres://nobody@127.0.0.1:{free_port()}/none").code == 75
    Shop(sqlite_database, "a").runs(30, OLD)
    with subprocess.Popen([*PODCOURIER, *command, store], stdout=subprocess.PIPE, env=environment()) as gate:
        gate.stdout.close()
    assert gate.returncode == 75
    with open("/dev/full", "w") as full:
        assert subprocess.call([*PODCOURIER, *command, store], stdout=full, env=environment()) == 75


def test_a_check_does_not_read_the_old_crashes_of_pods_that_are_gone(sqlite_database):
    shop = Shop(sqlite_database, "shop").runs(900, uid="kept")
    gate = Gate(Filter(workload="till"), NEW, timedelta(minutes=10))
    assess(sqlite_database)
    before = work_of(sqlite_database, lambda: gate.check(sqlite_database))
    for number in range(30):
        shop.runs(800 - number, uid=f"u{number}", crashed=800 - number).removes(800 - number, f"u{number}")
    assess(sqlite_database)

    assert rows(sqlite_database, "SELECT count(*) FROM crashes") == [(30,)]
    assert work_of(sqlite_database, lambda: gate.check(sqlite_database)) < before + 30
