import csv
import io
import re
import time

import pytest
import yaml

from podcourier.cloud.store.schema import views
from podcourier.edge.pods.unreadable import marked_unreadable
from tests.support.samples.sites import DAY, FakeSite, record
from tests.support.samples.times import stamp


def table(outcome):
    """Its rows, as mappings."""
    headers, *rows = (re.split(" {3,}", line) for line in outcome.out.splitlines())
    return [dict(zip(headers, row, strict=True)) for row in rows]


def test_pods_print_as_kubectl_prints_them(ask):
    assert re.sub("3h[34].m", "3h36m", ask("get", "pods", "--node", "shop-17").out) == (
        "NODE      NAMESPACE   NAME    READY   STATUS    RESTARTS        AGE   HEALTH\n"
        "shop-17   shop        pos-0   1/1     Running   7 (3h36m ago)   3d    up\n"
    )


def test_f19_a_silent_nodes_rows_are_marked_stale_with_their_age(ask):
    for kind, column, word in (("pods", "STATUS", "Running"), ("containers", "STATE", "running")):
        marked = [row for row in table(ask("get", kind)) if "stale" in row[column]]
        assert [row["NODE"] for row in marked] == ["shop-19"]
        assert re.fullmatch(rf"{word} \(stale 6\dm\)", marked[0][column])


def test_a_failing_source_marks_rows_stale_and_says_why(run, db, database):
    FakeSite(database, "a").report(record("web"), source_error="docker: no\x1b[2J answer")
    assert table(run("get", "pods", "--db", db))[0]["STATUS"] == "Running (stale)"
    (node,) = table(run("get", "nodes", "--not-ready", "--db", db))
    assert (node["STATE"], node["CAUSE"]) == ("online (stale)", r"docker: no\x1b[2J answer")
    assert " ".join(node) == "NAME STATE SINCE LAST-SEEN PODS BACKLOG VERSION HEALTH CAUSE"


def test_a_pod_that_cannot_be_read_is_not_ready_only_since_then(run, db, database):
    web = record("web")
    web["Status"]["conditions"][0]["lastTransitionTime"] = "2020-01-01T00:00:00Z"
    web["Status"] = marked_unreadable(web["Status"], "no answer")
    FakeSite(database, "a").report(web, now=time.time() - 20 * 60)
    (pod,) = table(run("get", "pods", "--not-ready", "--db", db))
    assert (pod["HEALTH"], pod["CAUSE"]) == ("unknown", "no answer")
    assert re.fullmatch(r"2\dm", pod["SINCE"])


def test_json_is_a_list_of_rows_with_real_types(ask, fleet):
    (pod,) = ask("get", "pods", "--node", "shop-17", "-o", "json").json
    assert pod["ready"] is True and pod["stale"] is False
    assert pod["labels"]["app"] == "pos"
    assert pod["status_json"]["containerStatuses"][0]["restartCount"] == pod["restarts"] == 7
    assert pod["created_at"] == stamp(fleet.now - 3 * DAY).replace("Z", ".000Z")
    assert pod["deleting_at"] is None


@pytest.mark.parametrize(
    "command",
    [
        "get pods",
        "get containers",
        "get nodes",
        "get workloads",
        "get crashes",
        "history",
    ],
)
def test_every_format_has_the_same_rows(ask, command):
    words = command.split()
    rows = ask(*words, "-o", "json").json
    columns = getattr(views, words[-1]).c.keys()
    assert list(rows[0]) == columns
    assert yaml.safe_load(ask(*words, "-o", "yaml").out) == rows
    assert ask("sql", f"SELECT * FROM {words[-1]}", "-o", "json").json.count(rows[0]) == 1
    as_csv = list(csv.DictReader(io.StringIO(ask(*words, "-o", "csv").out)))
    assert list(as_csv[0]) == columns
    assert [row["node"] for row in as_csv] == [row["node"] for row in rows]
    assert (
        len(table(ask(*words, "-o", "wide")))
        == len(ask(*words, "--no-headers").out.splitlines())
        == len(rows)
    )


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("po", "pos-0 backup cache printer pos-0 pos-1"),
        ("pod printer cache", "cache printer"),
        ("pod/printer pod/cache", "cache printer"),
        ("pods -n shop", "pos-0 pos-0 pos-1"),
        ("pods -n shop -A --node SHOP-18", "backup cache printer pos-0"),
        ("pods --node shop-17 --node shop-19", "pos-0 pos-1"),
        ("pods --node shop-17,shop-19", "pos-0 pos-1"),
        ("pods -n=default -l=app=cache", "cache"),
        ("pods --workload pos", "pos-0 pos-0 pos-1"),
        ("pods --uid uid-cache", "cache"),
        ("pods --not-ready", "printer pos-1"),
        ("containers --not-ready", "printer pos-1"),
        ("containers printer", "printer"),
        ("containers -l app=cache", "cache"),
        ("no", "shop-17 shop-18 shop-19"),
        ("node shop-18", "shop-18"),
        ("nodes --not-ready", "shop-19"),
        ("nodes -l app=printer", "shop-18"),
        ("nodes --uid uid-pos-1", "shop-19"),
    ],
)
def test_names_and_flags_narrow_the_list(ask, arguments, names):
    rows = ask("get", *arguments.split(), "-o", "json").json
    assert [row.get("pod") or row.get("name") or row["node"] for row in rows] == names.split()


def test_label_selectors_follow_kubectl(ask):
    matches = {
        "": "backup cache pos-0 printer",
        "app=pos": "pos-0",
        " app == pos ": "pos-0",
        "app!=pos": "backup cache printer",
        "app in (cache, printer)": "cache printer",
        "app notin (cache,printer)": "backup pos-0",
        "canary": "printer",
        "canary=": "printer",
        "app,!canary": "cache pos-0",
        "app.kubernetes.io/version>1": "pos-0",
        "app.kubernetes.io/version<2": "",
        "app>0": "",
        "app=x';--": "",
    }
    for selector, names in matches.items():
        found = ask("get", "pods", "--node", "shop-18", "-l", selector, "-o", "json").column("name")
        assert sorted(found) == names.split(), selector


def test_labels_and_the_time_down_are_shown_on_request(ask):
    (pod,) = table(ask("get", "pods", "printer", "--not-ready", "--show-labels"))
    assert (pod["SINCE"], pod["LABELS"]) == ("10h", "app=printer,canary=")


def test_a_stale_pod_that_was_well_is_in_trouble_only_since_its_node_fell_silent(run, db, database):
    site, now = FakeSite(database, "a", heartbeat=DAY), time.time()
    born, heard = now - 20 * DAY, now - 10.5 * DAY
    site.report(record("down", at=born, waiting="Error"), record("well", at=born), now=born)
    site.report(now=heard)
    site.bye(now=heard)
    pods = table(run("get", "pods", "--not-ready", "--db", db))
    assert {pod["NAME"]: pod["SINCE"] for pod in pods} == {"down": "20d", "well": "10d"}


@pytest.mark.parametrize("command", ["get pods --not-ready", "history"])
def test_a_mistyped_node_does_not_pass_for_a_quiet_one(ask, command):
    assert ask(*command.split(), "--node", "shop-18").err == ""
    outcome = ask(*command.split(), "--node", "shop-18,shop17", "-o", "json")
    assert set(outcome.column("node")) == {"shop-18"}
    assert outcome.err == "The fleet has no node 'shop17'. `podcourier get nodes` lists those it has.\n"


def test_nothing_found_is_no_failure_and_keeps_stdout_clean(ask):
    assert ask("get", "pods", "-n", "none") == (0, "", "No pods found.\n")
    assert ask("get", "pods", "-n", "none", "-o", "json") == (0, "[]\n", "")
    assert ask("get", "pods", "-n", "none", "-o", "yaml") == (0, "[]\n", "")
    assert ask("get", "nodes", "-n", "none", "-o", "csv").out.startswith("node,state,")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["pods", "nope"], 1, "pods 'nope' not found"),
        (["workloads", "nope"], 1, "workloads 'nope' not found"),
        (["pods", "--since", "1h"], 2, "--since is for crashes"),
        (["crashes", "--not-ready"], 2, "Narrow them by --since"),
        (["crashes", "--node-selector", "a=b,"], 2, "site selector"),
        (["services"], 2, "Get pods, containers, nodes, workloads, crashes or incidents"),
        (["pods", "bad\udcffname"], 2, "no name has"),
        (["pods", "-o", "xml"], 2, "'xml' is not one of"),
        *(
            (["pods", "-l", bad], 2, "label selector")
            for bad in ("a=b,", "a in b", 'a"=1', "a>x", "=b", "a=\udcff")
        ),
    ],
)
def test_a_mistake_gets_one_line(ask, arguments, code, words):
    outcome = ask("get", *arguments)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (code, "", 1)
    assert words in outcome.err


def test_reading_creates_no_store(run, tmp_path):
    outcome = run("get", "pods", "--db", tmp_path / "typo.db")
    assert outcome.code == 1 and "There is no store" in outcome.err
    assert not list(tmp_path.iterdir())
