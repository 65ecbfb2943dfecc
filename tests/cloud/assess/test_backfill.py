"""A store of 0.1.0 comes to read as if this release had stored it."""

import json
from contextlib import closing
from importlib.resources import files

import pytest
from alembic import command, config
from sqlalchemy import MetaData, Table, select, text

from podcourier.cloud.assess.assessor import Assessor
from podcourier.cloud.assess.backfill import Backfill
from podcourier.cloud.assess.rules import Rules
from podcourier.cloud.store.database import Database, open_store, prepare
from podcourier.cloud.store.schema import tables
from podcourier.cloud.store.schema.timestamps import sql_milliseconds
from tests.cloud.assess.shop import START, UNIT, Shop, exited, removed, time_of, up
from tests.support.samples.sites import rows

TASK = "shop_till.1." + "t" * 25
STATIC = {"uid": "5" * 32, "policy": "Always"}
STORY = [
    up("scale-shop", 10, **STATIC),
    up(TASK, 10),
    up("systemd-meter", 10, labels=UNIT),
    exited("sync-29000001-x", 20, 1, owner="Job/sync-29000001"),
    exited("sync-29000002-y", 80, 0, owner="Job/sync-29000002", created=80),
    removed("sync-29000001-x", 90),
    exited("scale-shop", 100, 2, **STATIC),
    up("scale-shop", 110, started=110, restarts=1, last_exit=(2, 0, 100), **STATIC),
    exited("systemd-meter", 120, 7, labels=UNIT),
    removed("systemd-meter", 120),
]
OLD_WORKLOADS = {"sync-29000001-x": "sync-29000001", "sync-29000002-y": "sync-29000002"}
QUERIES = [
    "SELECT name, namespace, workload, health, cause FROM pods WHERE node = 'shop' ORDER BY name",
    "SELECT name, namespace, workload, cause, offline, happened_at, images FROM history ORDER BY id",
]


def _at(seconds):
    return sql_milliseconds(round((START + seconds) * 1000))


def copy_as_0_1_0(source, database):
    """Copy the columns that 0.1.0 had into a store of its format, with the names that it gave."""
    with source.reading() as reading, database.writing() as writing:
        settings = config.Config(attributes={"connection": writing})
        settings.set_main_option("script_location", str(files("podcourier_migrations")))
        command.upgrade(settings, "0001")
        for table in (tables.node_rows, tables.pod_rows, tables.history_rows, tables.node_history_rows):
            old = Table(table.name, MetaData(), autoload_with=writing).c.keys()
            for row in reading.execute(select(*(table.c[name] for name in old if name != "id"))).mappings():
                named = {
                    "namespace": "default",
                    "workload": OLD_WORKLOADS.get(row.get("name"), row.get("name")),
                }
                writing.execute(table.insert().values({**row, **(named if "name" in row else {})}))


@pytest.fixture
def today(tmp_path):
    with closing(open_store(str(tmp_path / "today.db"))) as database:
        shop = Shop(database)
        for record in STORY:
            shop.send(time_of(record), record)
        yield shop


@pytest.fixture
def old(db, today):
    with closing(Database(db)) as database:
        copy_as_0_1_0(today.database, database)
        yield database


def _plain(database, query):
    """Alike for both databases."""
    return [
        [json.dumps(value).replace(" ", "") if isinstance(value, list) else value for value in row]
        for row in rows(database, query.replace("happened_at", "happened_at = received_at"))
    ]


def test_it_reads_as_if_stored_today_though_killed_after_each_step(old, today):
    prepare(old)
    upgraded = Shop(old)
    assert (upgraded.health(), set(upgraded.pods().values())) == ("unknown", {"unknown"})
    seen = []
    while Backfill(old, rows_per_step=2).step():
        Assessor(old).step(Rules(), START + 200)
        seen.append((upgraded.health(), upgraded.workloads()))
    # The present is judged as soon as the pods are, long before history.
    assert seen[0] == ("unknown", {}) and seen[-3][1] == {"scale": "up", "sync": "done", "till": "up"}

    for shop in (upgraded, today):
        shop.assess(200)
    for query in QUERIES:
        assert _plain(old, query) == _plain(today.database, query)
    columns = ("namespace", "health", "since", "cause", "images")
    assert upgraded.workloads(*columns) == today.workloads(*columns)
    assert upgraded.workloads() == {"scale": "up", "sync": "done", "till": "up", "meter": "down"}
    assert upgraded.stretches(None, "workload", "cause") == today.stretches(None, "workload", "cause")
    assert (
        upgraded.crashes()
        == today.crashes()
        == [("sync", 20, 1, 1), ("scale", 100, 2, 1), ("meter", 120, 7, 1)]
    )


def test_a_change_that_arrives_meanwhile_is_kept_and_new_rules_leave_the_past_alone(old, today):
    prepare(old)
    upgraded = Shop(old, rules="expect: [{workload: printer}]")
    upgraded.site.seq = today.site.seq
    assert Backfill(old, rows_per_step=1).step()
    upgraded.send(300, exited(TASK, 300, 1))
    upgraded.assess(400)
    assert upgraded.stretches("till") == [("up", 10, 300), ("down", 300, None)]
    assert upgraded.stretches("printer") == [("missing", 400, None)]


@pytest.mark.parametrize("rows_per_step", [1, 500])
def test_an_outage_starts_when_the_site_was_last_heard_and_a_gap_is_unknown(old, rows_per_step):
    spells = [
        ("online", 10, 290, "reporting"),
        ("offline", 290, 400, "3 heartbeats missed"),
        ("online", 400, 590, "the edge sent all its pods again: history may have a gap"),
        ("offline", 590, None, "3 heartbeats missed"),
    ]
    with old.writing() as connection:
        connection.execute(text("DELETE FROM node_spells"))
        for state, since, until, reason in spells:
            connection.execute(
                text(
                    "INSERT INTO node_spells (node, state, since, until, reason) VALUES ('shop', :a, :b, :c, :d)"
                ),
                {"a": state, "b": _at(since), "c": until and _at(until), "d": reason},
            )
        connection.execute(
            text(
                "UPDATE node_rows SET state = 'offline', heartbeat_s = 30, state_since = :a, last_seen = :b"
            ),
            {"a": _at(590), "b": _at(495)},
        )
    prepare(old)
    upgraded = Shop(old, rows_per_step=rows_per_step)
    upgraded.assess(600)
    with old.reading() as connection:
        spell = tables.node_history_rows.c
        times = connection.execute(select(spell.since, spell.until).order_by(spell.id)).all()
        state_since = connection.scalar(select(tables.node_rows.c.state_since))
    seconds = [tuple(at and at.timestamp() - START for at in each) for each in times]
    assert seconds == [(10, 200), (200, 400), (400, 495), (495, None)]
    assert state_since.timestamp() - START == 495
    assert upgraded.stretches("till") == [
        ("up", 10, 200),
        ("unknown", 200, 400),
        ("up", 400, 495),
        ("unknown", 495, None),
    ]
