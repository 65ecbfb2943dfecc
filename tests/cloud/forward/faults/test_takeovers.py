"""The store is restored or emptied under the forwarder, or another process takes over."""

import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psycopg
from sqlalchemy import text

from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.schema import tables
from podcourier.cloud.store.watch import poll
from tests.cloud.forward.rig import Rig, uid_of
from tests.support.programs import wait_for_value
from tests.support.samples.sites import record
from tests.support.scripted import ScriptedSite, ask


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
        wait_for_value(lambda: cluster.pods_on(site.node), [])

        site.stream, site.seq = "s2", 0
        site.report(record("pos", restarts=1))
        wait_for_value(lambda: cluster.table(site.node), {"uid-pos": ("1/1", "Running", 1)})
        rig.settle(site)
        assert uid_of(cluster.node(site.node)) == uid_of(node)


def test_a_store_that_is_dropped_under_a_running_cloud_costs_no_manual_step(
    cluster, db, mosquitto, start, tmp_path
):
    def forwarded():
        with suppress(sqlite3.Error, psycopg.Error):
            return ask(db, "SELECT name, forward_state FROM pods")

    site = ScriptedSite(tmp_path / "site", f"shop-{secrets.token_hex(3)}")
    site.change("till")
    flags = ["--kubeconfig", cluster.forwarder_kubeconfig, "--create-nodes"]
    start("cloud", "--broker", mosquitto.url, "--db", db, *flags)
    start(*site.edge_arguments(mosquitto.url))
    wait_for_value(forwarded, [("till", "done")])
    node = cluster.node(site.node)

    if "://" in db:
        with psycopg.connect(db) as connection:
            # The drop can deadlock with the cloud. Postgres then fails whichever of them checks for that first.
            connection.execute("SET deadlock_timeout = '10min'")
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    else:
        for suffix in ("-wal", "-shm", ""):
            Path(db + suffix).unlink()
    site.change("scale", remove=["till"])
    wait_for_value(forwarded, [("scale", "done")])
    wait_for_value(lambda: [pod["metadata"]["name"][:5] for pod in cluster.pods_on(site.node)], ["scale"])
    assert uid_of(cluster.node(site.node)) == uid_of(node)


def test_a_backup_that_differs_only_in_what_was_forwarded_is_noticed(rig, cluster, store):
    site = rig.site()
    rig.start(create_nodes=False)
    site.report(record("pos"))
    rig.settle(site, pos="blocked")
    with closing(sqlite3.connect(store)) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        cluster.add_node(site.node)
        rig.settle(site)
        mirror = cluster.mirror(site.node, "uid-pos")
        backup.backup(live)
    rig.settle(site)
    assert uid_of(cluster.again(mirror)) == uid_of(mirror)


def test_forwarding_that_was_switched_off_in_the_store_is_switched_on_again(rig):
    site = rig.site()
    rig.start()
    site.report(record("pos"))
    rig.settle(site)
    with rig.database.writing() as connection:
        connection.execute(text("DELETE FROM settings WHERE name = 'forwarding'"))
    rig.settle(site)


def test_forwarding_passes_between_the_processes_of_a_group(cluster, postgres, mosquitto, start):
    def arrives(restarts):
        site.report(record("pos", restarts=restarts))
        wait_for_value(lambda: cluster.table(site.node), {"uid-pos": ("1/1", "Running", restarts)})
        rig.settle(site)

    def starts():
        return [cloud.log.count("Forwarding to") for cloud in clouds]

    db = postgres.new_database()
    with closing(open_store(db)) as database, Rig(cluster, database) as rig:
        site, flags = rig.site(), ["--broker", mosquitto.url, "--db", db, "--group=main", *rig.flags()]
        clouds = [start("cloud", *flags) for _ in range(2)]
        arrives(0)
        mirror = cluster.mirror(site.node, "uid-pos")
        assert sorted(starts()) == [0, 1]

        clouds[starts().index(1)].kill()
        arrives(1)
        assert starts() == [1, 1]

        postgres.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted"
        )
        wait_for_value(lambda: sorted(starts()), [1, 2])
        arrives(2)
        assert uid_of(cluster.again(mirror)) == uid_of(mirror)
        assert clouds[starts().index(2)].stop() == 0
