import re
import time
from datetime import datetime

import pytest

from podcourier.cloud.web.endpoints import ENDPOINTS
from tests.cloud.web.shops import NEW_POS, OLD_POS, ON_OLD_POS, crashing
from tests.support.manual import sections
from tests.support.programs import wait_for_value
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import HOUR, MINUTE, YEAR, FakeSite, record


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_nodes_in_trouble_come_first_and_say_why(shops):
    nodes = shops.api("nodes")["items"]

    assert [(node["node"], node["health"], node["stale"]) for node in nodes[:8]] == [
        ("shop-003", "offline", True),
        ("shop-002", "offline", True),
        ("shop-008", "overdue", True),
        ("shop-006", "source-failing", True),
        ("shop-004", "degraded", False),
        ("shop-005", "degraded", False),
        ("shop-new", "unseen", True),
        ("shop-001", "healthy", False),
    ]
    assert "lost its link" in nodes[0]["reason"]
    assert shops.api("nodes", health="trouble")["total"] == 6
    assert shops.column("nodes", "node", health="backlog") == ["shop-007"]
    assert shops.column("nodes", "node", health="healthy", q="P-01") == ["shop-010", "shop-011", "shop-012"]


def test_f19_a_stale_pod_is_never_counted_as_well(shops):
    assert shops.api("fleet")["pods"] == {"ok": 21, "not_ready": 2, "stale": 12}
    assert shops.api("pods", show="stale")["total"] == 12
    assert shops.api("workloads", q="pos")["items"] == [
        {"workload": "pos", "nodes": 12, "pods": 12, "not_ready": 1, "stale": 4, "absent": 0}
        | {"health": {"missing": 0, "down": 1, "degraded": 0, "unknown": 4, "up": 7, "done": 0}}
    ]


def test_a_pod_that_is_down_says_why_and_since_when(shops):
    pos, printer = shops.api("pods", show="not-ready")["items"]

    assert (printer["node"], printer["cause"]) == (
        "shop-005",
        "container app waits (ImagePullBackOff): manifest unknown",
    )
    assert (pos["node"], pos["cause"]) == ("shop-004", "container app last exited with code 137 (OOMKilled)")
    assert seconds(printer["since"]) - seconds(pos["since"]) == pytest.approx(35 * MINUTE, abs=1)
    assert shops.column("nodes", "since", health="degraded") == [pos["since"], printer["since"]]
    assert shops.column("pods", "node", workload="pos")[:2] == ["shop-004", "shop-001"]


def test_pages_of_pods_hold_each_pod_once(shops):
    pages = [shops.api("pods", limit=10, offset=offset) for offset in range(0, 50, 10)]

    assert [(len(page["items"]), page["total"]) for page in pages] == [(n, 35) for n in (10, 10, 10, 5, 0)]
    assert len({(pod["node"], pod["uid"]) for page in pages for pod in page["items"]}) == 35


@pytest.mark.parametrize(
    ("filters", "total"),
    [
        ({"q": "RINT"}, 11),
        ({"q": "uid-db"}, 12),
        ({"q": "%"}, 0),
        ({"q": "' OR 1=1 --"}, 0),
        ({"namespace": "default"}, 0),
        ({"selector": "app in (db,pos)", "node": "shop-001"}, 2),
        ({"workload": "pos", "image": OLD_POS, "show": "stale"}, 1),
    ],
)
def test_pods_are_filtered(shops, filters, total):
    assert shops.api("pods", **filters)["total"] == total


def test_a_workload_names_the_sites_on_each_image(shops):
    (container,) = shops.api("workload", workload="pos")["containers"]
    new, old = container["images"]

    assert (new["image"], new["pods"], new["ready"], new["stale"]) == (NEW_POS, 9, 5, 3)
    assert (old["image"], old["nodes"], old["stale_nodes"]) == (OLD_POS, ON_OLD_POS, ["shop-002"])
    assert shops.column("rollouts", "workload") == ["pos", "printer"]


def test_history_tells_what_was_recorded_in_an_outage(shops):
    (outage,) = (each for each in shops.api("node", node="shop-001")["spells"] if each["state"] == "offline")

    assert shops.column("history", "delivery", node="shop-001") == ["live", *["offline"] * 3, *["live"] * 3]
    assert shops.column("history", "status", node="shop-001", uid="uid-printer") == ["Removed", "Running"]
    during = shops.column("history", "status", node="shop-001", outage=outage["id"])
    assert during == ["Running", "CrashLoopBackOff", "CrashLoopBackOff"]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("pods?limit=0", 400, "limit"),
        ("pods?offset=99999999999999999999", 400, "offset"),
        ("pods?colour=red", 400, "takes limit, offset, after"),
        ("pods?q=%00", 400, "not allowed"),
        ("pods?selector=a%3D%28", 400, "label selector"),
        ("node", 400, "`node` is needed"),
        ("node?node=%ff", 404, "no node"),
        ("pod?node=shop-001&uid=uid-printer", 404, "history"),
        ("workload?workload=none", 404, "No live pod"),
        ("history?node=shop-001&outage=0", 404, "no ended outage"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(shops, path, status, words):
    reply = shops.get(f"/api/v1/{path}")

    assert reply.status == status
    assert words in reply.json["error"]


def test_incidents_are_the_open_ones_and_those_that_ended_since(db, database, serve):
    add_incident(database, "node-offline", "a", 10, 100)
    add_incident(database, "cloud", None, 30)
    add_incident(database, "workload-down", "a", 20, workload="pos")
    client = serve(db)

    assert client.column("incidents", "id") == [2, 3]
    assert client.column("incidents", "id", node="a", since="1970-01-01T00:01:00Z") == [3, 1]
    assert client.column("incidents", "started_at", workload="pos") == ["1970-01-01T00:00:20.000Z"]
    page = client.api("incidents", since="1970-01-01T00:02:00Z", limit=1, offset=1)
    assert ([each["id"] for each in page["items"]], page["total"]) == ([3], 2)
    for bad in ("soon", "0001-01-01T00:00:00%2B01:00", "9999-12-31T23:59:59-01:00", "nan"):
        assert client.get(f"/api/v1/incidents?since={bad}").status == 400


def test_the_manual_names_each_endpoint():
    cells = re.findall(r"^\|(.*?)\|", sections("reference/api.md")["Endpoints"], re.MULTILINE)

    assert set(re.findall(r"`(.+?)`", "".join(cells))) == {*ENDPOINTS, "cloud", "openapi.json"}


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("endpoint", "parameters"), [("fleet", {}), ("nodes", {}), ("pods", {"show": "not-ready", "limit": 1})]
)
def test_the_first_page_does_not_read_the_pods_that_are_well(database, endpoint, parameters):
    FakeSite(database, "down").report(record("pos", waiting="CrashLoopBackOff"))

    def sqlite_steps():
        steps = []
        with database.reading() as connection:
            connection.connection.set_progress_handler(lambda: steps.append(1), 1)
            ENDPOINTS[endpoint].of(parameters.items()).respond(connection)
            connection.connection.set_progress_handler(None, 1)
        return len(steps)

    before = sqlite_steps()
    FakeSite(database, "well").report(*(record(f"web-{n}") for n in range(500)))
    assert sqlite_steps() < before + 500


def test_f06_times_are_right_though_the_sites_clock_is_years_behind(db, database, serve):
    site, now, skew = FakeSite(database, "shop"), int(time.time()), -20 * YEAR
    site.report(
        record("pos", at=now - 3 * HOUR + skew), now=now - 3 * HOUR, clock=(now - 3 * HOUR + skew) * 1000
    )
    site.bye(now - 2 * HOUR)
    site.report(crashing("pos", "pos:1", now - HOUR + skew, 1), now=now, clock=(now + skew) * 1000)
    client = serve(db)

    changes = client.api("history", node="shop")["items"]
    assert [(change["delivery"], now - seconds(change["at"])) for change in changes] == [
        ("offline", HOUR),
        ("live", 3 * HOUR),
    ]
    assert seconds(client.api("pod", node="shop", uid="uid-pos")["since"]) == now - HOUR


def test_each_of_a_pods_containers_has_a_health(db, database, serve):
    site, client, pos = FakeSite(database, "shop"), serve(db), record("pos")
    pos["Status"]["initContainerStatuses"] = [
        {"name": name, "state": {"terminated": {"exitCode": code}}} for name, code in (("ok", 0), ("bad", 1))
    ]
    site.report(pos)

    def healths():
        containers = client.api("pod", node="shop", uid="uid-pos")["containers"]
        return {each["name"]: each["health"] for each in containers}

    assert healths() == {"app": "up", "ok": "done", "bad": "down"}
    site.bye()
    wait_for_value(lambda: set(healths().values()), {"unknown"})


def test_a_failing_source_counts_from_its_first_error(db, database, serve):
    site, now = FakeSite(database, "shop"), int(time.time())
    for minutes_ago, error in ((50, "down"), (40, None), (30, "down"), (20, "hangs")):
        site.report(now=now - minutes_ago * MINUTE, source_error=error)

    assert seconds(serve(db).api("node", node="shop")["since"]) == now - 30 * MINUTE


def test_one_tag_with_two_builds_is_told_apart(db, database, serve):
    for node, build in (("a", "sha256:1"), ("b", "sha256:2"), ("c", "sha256:1")):
        pos = record("pos", image="pos:latest")
        pos["Status"]["containerStatuses"][0]["imageID"] = build
        FakeSite(database, node).report(pos)

    (image,) = serve(db).api("workload", workload="pos")["containers"][0]["images"]
    assert image["builds"] == [
        {"image_id": "sha256:1", "nodes": ["a", "c"]},
        {"image_id": "sha256:2", "nodes": ["b"]},
    ]


def test_the_largest_page_holds_finished_and_bare_pods_and_follows_the_store(db, database, serve):
    site, client = FakeSite(database, "shop"), serve(db)
    assert client.api("pods", limit=500)["items"] == []

    jobs = [{"UID": f"u{n}", "Name": f"job-{n}", "Status": {"phase": "Succeeded"}} for n in range(500)]
    site.report(*jobs, {"UID": "bare", "Name": "bare", "Status": {"podIP": "10.0.0.7", "vast": 1e300}})

    wait_for_value(lambda: len(client.api("pods", limit=500)["items"]), 500)
    assert client.column("pods", "name", show="not-ready") == ["bare"]
    assert client.column("pods", "name", q="10.0.0.7") == ["bare"]
    assert float(client.api("pod", node="shop", uid="bare")["status_json"]["vast"]) == 1e300
    assert client.api("workload", workload="bare")["containers"] == []


def test_a_sites_text_is_escaped_so_that_it_cannot_drive_a_terminal(db, database, serve):
    error = "東京 \x9b2J \u202e"
    FakeSite(database, "shop").report(source_error=error)

    reply = serve(db).get("/api/v1/node?node=shop")
    assert reply.text.isascii() and reply.json["source_error"] == error
