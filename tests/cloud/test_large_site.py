"""The work for one change does not grow with its site. It is counted in steps of SQLite's virtual machine."""

import time
from contextlib import contextmanager

import pytest

from podcourier.cloud.assess.assessor import Assessor
from podcourier.cloud.assess.incidents.tracker import Tracker
from podcourier.cloud.assess.rules import Rules
from podcourier.cloud.feed.contents import Contents
from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store.changes import ChangedNodes, Changes
from podcourier.cloud.store.drivers import sqlite
from podcourier.cloud.store.watch import poll
from podcourier.link.topics import Topics
from podcourier_schemas import encode
from tests.support.samples.sites import FakeSite, assess, record


def _pod(number, is_replica, **details):
    made = record(f"web-{number}", **details)
    made["Pod"]["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "web"}] * is_replica
    return made


def _steps_for_a_change(database, size, is_replica, monkeypatch):
    node, changes, queue, steps = f"shop-{size}", Changes(), ChangedNodes(), []
    FakeSite(database, node).report(*(_pod(number, is_replica) for number in range(size)))
    assess(database)
    poll(database, changes)
    assessor, tracker = Assessor(database, changes), Tracker(database, 120, time.time())
    tracker.tick([{}], time.time())
    tracker.wake([node])
    tracker.work(time.time())
    feed = Contents(database, Topics())
    contexts = {node: feed.of_nodes({node: None}, {})[node].context}
    report = {"stream": "s1", "after": size, "conn": "c1", "records": [_pod(7, is_replica, waiting="Error")]}

    @contextmanager
    def counting_steps(driver, *_):
        driver.set_progress_handler(lambda: steps.append(1), 1)
        yield

    monkeypatch.setattr(sqlite, "interrupting", counting_steps)  # It sets the one handler that SQLite takes.
    with changes.listening(queue.add), changes.listening(assessor.wake), changes.listening(tracker.wake):
        changes.announce(
            Ingest(database).store([DecodedMessage.of(node, encode(report))], time.time()).commits
        )
        assessor.work(Rules(), time.time())
    tracker.work(time.time())
    wanted = feed.of_nodes(queue.take(1), contexts)[node]
    assert sorted(topic.split("/")[2] for topic in wanted.entries) == ["nodes", "pods", "workloads"]
    return len(steps)


@pytest.mark.parametrize("is_replica", [False, True], ids=["small workloads", "one large workload"])
def test_a_change_costs_ingest_the_assessor_incidents_and_the_feed_no_more_at_a_larger_site(
    sqlite_database, is_replica, monkeypatch
):
    small, large = (_steps_for_a_change(sqlite_database, size, is_replica, monkeypatch) for size in (30, 300))
    assert large < small * 1.1
