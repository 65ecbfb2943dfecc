import itertools
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select, update

from podcourier.cloud.ingest.listening_lease import write_lease
from podcourier.cloud.queries import staleness
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.schema import views
from podcourier.cloud.store.schema.tables import node_rows
from tests.support.samples.sites import FakeSite, record

NODE = node_rows.c


@pytest.fixture(scope="module")
def database(module_db):
    with closing(open_store(module_db)) as opened:
        yield opened


@pytest.fixture(scope="module")
def connection(database):
    """To a store with one pod on each node, and a node for each combination of states."""
    now, minute = datetime.now(UTC), timedelta(minutes=1)
    choices = {
        "state": ["unseen", "online", "offline", "conflict"],
        "overdue_at": [None, now - minute, now + 30 * minute],
        "source_error": [None, "down"],
        "stuck_since": [None, now],
        "was_live": [False, True],
        "backlog": [0, 3],
    }
    for number, values in enumerate(itertools.product(*choices.values())):
        FakeSite(database, f"n{number}").report(record("web"))
        row = dict(zip(choices, values, strict=True))
        row["present"] = row["state"] in ("online", "conflict")
        with database.writing() as writing:
            writing.execute(update(node_rows).where(NODE.node == f"n{number}").values(row))
    with database.reading() as reading:
        yield reading


def nodes_where(connection, *conditions):
    return set(connection.scalars(select(NODE.node).where(*conditions)))


def test_stale_means_the_same_as_in_the_views(connection):
    stale = nodes_where(connection, staleness.IS_STALE)

    assert stale < nodes_where(connection) and stale
    for view in (views.pods, views.containers, views.nodes):
        assert set(connection.scalars(select(view.c.node).where(view.c.stale))) == stale


def test_every_node_is_stale_once_the_clouds_lease_has_expired(database, connection):
    everyone = nodes_where(connection)
    with database.dry_run().writing() as writing:
        write_lease(writing, 600)
        assert nodes_where(writing, staleness.IS_STALE) < everyone and staleness.is_listening(writing)
        write_lease(writing, -1)

        assert nodes_where(writing, staleness.IS_STALE) == everyone and not staleness.is_listening(writing)
        assert nodes_where(writing, staleness.OWN_STALE_REASON.is_(None))
        for view in (views.pods, views.containers, views.nodes):
            assert set(writing.scalars(select(view.c.node).where(view.c.stale))) == everyone
        assert set(writing.scalars(select(views.nodes.c.health))) == {
            "unseen",
            "overdue",
            "offline",
            "conflict",
        }


def test_a_node_that_was_seen_is_either_reporting_or_silent(connection):
    was_seen = (NODE.state != "unseen") & NODE.overdue_at.is_not(None)
    query = select(NODE.present, NODE.overdue_at, views.nodes.c.health).where(
        was_seen, NODE.state != "conflict"
    )
    query = query.join_from(node_rows, views.nodes, views.nodes.c.node == NODE.node)

    assert {
        (
            staleness.is_reporting(present, overdue_at.timestamp(), time.time()),
            health in staleness.SILENT_REASONS,
        )
        for present, overdue_at, health in connection.execute(query)
    } == {(True, False), (False, True)}


def test_a_site_is_complete_once_it_has_named_every_pod_and_nothing_is_held_back(connection):
    query = select(NODE.was_live, NODE.source_error, NODE.backlog).where(staleness.IS_COMPLETE)

    assert set(connection.execute(query)) == {(True, None, 0)}
