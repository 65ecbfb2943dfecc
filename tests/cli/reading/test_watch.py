import json
import time

from sqlalchemy import text

from podcourier.cloud.ingest.nodes.queries import forget_node
from tests.cloud.web.shops import crashing
from tests.support.programs import wait_for_value
from tests.support.samples.sites import FakeSite, assess, record, removal


def test_a_watch_prints_each_change_once(start, db, database):
    site, other = FakeSite(database, "a"), FakeSite(database, "b")
    site.report(record("web"), record("db", waiting="Error"))
    other.report(record("quiet"))
    watches = {
        "pods": start("get", "pods", "-w", "--db", db, "--no-headers"),
        "down": start("get", "pods", "-w", "--db", db, "--not-ready", "-o", "json"),
        "nodes": start("get", "nodes", "-w", "--db", db, "-o", "csv"),
        "history": start("history", "-w", "--db", db, "--node", "a", "-o", "json"),
    }
    expected = {name: [] for name in watches}

    def shown():
        lines = {name: watch.log.split("\n")[:-1] for name, watch in watches.items()}
        return {
            "pods": [
                f"{words[2]} {words[4]}" + "?" * ("(stale" in words)
                for words in map(str.split, lines["pods"])
            ],
            "down": [f"{row['name']} {row['status']}" for row in map(json.loads, lines["down"])],
            "nodes": [" ".join(line.split(",")[:2]) for line in lines["nodes"]],
            "history": [f"{row['name']} {row['status']}" for row in map(json.loads, lines["history"])],
        }

    def then_shows(**more):
        for name, lines in more.items():
            expected[name] += lines.split(", ")
        wait_for_value(shown, expected)

    then_shows(
        pods="db Error, web Running, quiet Running",
        down="db Error",
        nodes="node state, a online, b online",
        history="web Running, db Error",
    )
    other.report()
    site.report(record("db"))
    then_shows(pods="db Running", down="db Running", history="db Running")
    site.report(removal("web"))
    then_shows(pods="web Removed", nodes="a online", history="web Removed")
    site.bye()
    then_shows(pods="db Running?", down="db Running", nodes="a offline")
    forget_node(database, "a")
    then_shows(pods="db Removed", down="db Removed", nodes="a Removed", history="db Removed")


def test_a_watch_sees_what_the_assessor_writes_later(start, db, database):
    site = FakeSite(database, "a")
    site.report(record("web"), record("gone"))
    assess(database)
    site.report(crashing("web", "web:1", time.time(), 1) | {"Namespace": "default"}, removal("gone"))
    workloads, crashes = (
        start("get", kind, "-w", "--db", db, "-o", "csv") for kind in ("workloads", "crashes")
    )
    workloads.wait_for_log("web,up")
    assess(database)

    crashes.wait_for_log("OOMKilled")
    workloads.wait_for_log("web,down")
    workloads.wait_for_log("gone,Removed")
    assert crashes.log.count("OOMKilled") == 1


def test_a_watch_sees_a_pod_reach_the_cluster(start, db, database):
    FakeSite(database, "a").report(record("web"))
    with database.writing() as connection:
        connection.execute(text("INSERT INTO settings VALUES ('forwarding', 'on')"))
    watch = start("get", "pods", "-w", "--db", db, "-o", "csv")
    watch.wait_for_log("pending")
    with database.writing() as connection:
        done = "INSERT INTO forward_rows (node, uid, digest, state) SELECT node, uid, digest, 'done' FROM pod_rows"
        connection.execute(text(done))
    watch.wait_for_log("done")


def test_a_watch_of_history_goes_on_when_a_restored_store_gives_out_old_ids(start, db, database):
    site = FakeSite(database, "a")
    site.report(*(record("web", restarts=count) for count in range(5)), record("last"), now=1000)
    watch = start("history", "-w", "--db", db)
    watch.wait_for_log("last")
    rewind = (
        "DELETE FROM sqlite_sequence" if database.is_sqlite else "ALTER TABLE history_rows ALTER id RESTART"
    )
    with database.writing() as connection:
        connection.execute(text("DELETE FROM history_rows"))
        connection.execute(text(rewind))
    site.report(record("newer"))
    watch.wait_for_log("newer")
