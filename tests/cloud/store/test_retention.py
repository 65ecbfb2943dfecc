import threading
from datetime import UTC, datetime

import pytest

from podcourier.cloud.ingest.nodes.queries import forget_node
from podcourier.cloud.store import bulk, retention
from podcourier.cloud.store.schema import assessor_tables, tables
from podcourier.cloud.store.schema.incident_tables import (
    IncidentEventRow,
    SilenceRow,
    incident_event_rows,
    silence_rows,
)
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import YEAR, FakeSite, record, removal, rows


def _prune(database, history, incidents):
    """The cut-offs are in Unix seconds."""
    cutoffs = (datetime.fromtimestamp(seconds, UTC) for seconds in (history, incidents))
    retention.prune(database, *cutoffs, threading.Event())


def _insert(database, table, *new):
    with database.writing() as connection:
        bulk.insert(connection, table, new, if_exists="fail" if "id" in table.c else "update")


def test_retention_spares_what_ran_at_the_cutoff(database):
    site = FakeSite(database, "shop")
    site.report(*(record("busy", restarts=n) for n in range(1200)), record("quiet"), "bad", now=100)
    site.report(record("long-gone"), removal("long-gone"), record("just-gone"), now=100)
    site.bye(now=150)
    site.report(record("busy", restarts=1200), removal("just-gone"), now=300)
    _prune(database, 200, 200)
    assert rows(database, "SELECT name, restarts, removed FROM history ORDER BY id") == [
        *(("busy", 1199, False), ("quiet", 0, False), ("just-gone", 0, False)),
        *(("busy", 1200, False), ("just-gone", 0, True)),
    ]
    assert rows(database, "SELECT state FROM node_history ORDER BY since") == [("offline",), ("online",)]
    assert rows(database, "SELECT * FROM rejects") == []


@pytest.mark.parametrize("ahead", [600, 4500])
def test_rows_stamped_in_the_future_do_not_stop_retention(database, ahead):
    row = tables.HistoryRow("shop", "u", "default", "web", "web", True, None, "Removed", False, 0, 0, 0, 0)
    stamps = [100 * YEAR] * ahead + [100] * 20 + [300] * 600
    _insert(database, tables.history_rows, *(row._replace(received_at=1000 * stamp) for stamp in stamps))
    _prune(database, 200, 200)
    assert rows(database, "SELECT count(*) FROM history") == [(ahead + 600,)]


def test_history_waits_for_the_assessor_while_its_judgement_would_be_kept(database):
    FakeSite(database, "shop").report(*(record("web", restarts=n) for n in range(5)), now=100)
    _insert(database, assessor_tables.assessed_nodes, assessor_tables.AssessedNodeRow("shop", history_id=3))
    _prune(database, 200, 50)
    assert rows(database, "SELECT id FROM history ORDER BY id") == [(3,), (4,), (5,)]
    _prune(database, 200, 150)
    assert rows(database, "SELECT id FROM history") == [(5,)]


@pytest.mark.parametrize(("history", "incidents", "crashes", "others"), [(250, 150, 1, 2), (150, 250, 2, 2)])
def test_each_table_has_its_bound_and_a_longer_history_counts_for_all(
    database, history, incidents, crashes, others
):
    for end in (100_000, 200_000, 300_000):
        crash = assessor_tables.CrashRow(
            "shop", "u", "default", "web", "web", "app", None, end, False, 1, None, 1
        )
        stretch = assessor_tables.WorkloadHistoryRow("shop", "default", "web", "up", None, 0, end, False)
        _insert(database, assessor_tables.crash_rows, crash)
        _insert(database, assessor_tables.workload_history_rows, stretch)
        _insert(database, tables.node_history_rows, tables.NodeHistoryRow("shop", "online", 0, end))
        _insert(database, tables.downtime_rows, tables.DowntimeRow("shop", "power", 0, end))
        _insert(
            database, assessor_tables.assessed_rules, assessor_tables.AssessedRulesRow("shop", 0, end, "{}")
        )
        _insert(
            database,
            assessor_tables.assessed_workloads,
            assessor_tables.AssessedWorkloadRow("shop", f"w{end}", "default", end, gone=True),
        )
    _prune(database, history, incidents)
    assert rows(database, "SELECT count(*) FROM crashes") == [(crashes,)]
    for table in (
        "workload_history",
        "node_history",
        "downtime_rows",
        "assessed_rules",
        "assessed_workloads",
    ):
        assert rows(database, f"SELECT count(*) FROM {table}") == [(others,)], table


def test_incidents_and_silences_age_from_their_end_and_an_end_that_waits_to_be_told_stays(database):
    for node, ended in (("old", 100), ("waiting", 100), ("recent", 300), ("open", None)):
        add_incident(database, "node-offline", node, 1, ended)
    _insert(database, incident_event_rows, IncidentEventRow(2, "ended", 100_000))
    for node, until in (("old", 100_000), ("recent", 300_000)):
        _insert(database, silence_rows, SilenceRow(node, None, None, None, False, 0, until))
    _prune(database, 400, 200)
    assert rows(database, "SELECT node FROM incidents ORDER BY id") == [("waiting",), ("recent",), ("open",)]
    assert rows(database, "SELECT node FROM silence_rows") == [("recent",)]


def test_a_site_that_was_forgotten_returns_without_its_labels(database):
    FakeSite(database, "shop").report(record("web"))
    _insert(
        database, tables.site_label_rows, *(tables.SiteLabelRow(node, "{}") for node in ("shop", "other"))
    )
    forget_node(database, "shop")
    assert rows(database, "SELECT node FROM site_label_rows") == [("other",)]
