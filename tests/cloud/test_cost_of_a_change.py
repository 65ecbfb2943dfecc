"""The database's work for one change does not grow with its site, in the parts that follow ingest."""

import time

import pytest

from podcourier.cloud.assess.assessor import Assessor
from podcourier.cloud.assess.incidents.tracker import Tracker
from podcourier.cloud.assess.rules import Rules
from podcourier.cloud.feed.contents import Contents
from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store.changes import ChangedNodes, Changes
from podcourier.cloud.store.watch import poll
from podcourier.link.topics import Topics
from podcourier_schemas import encode
from tests.support.database_work import work_of
from tests.support.samples.sites import FakeSite, assess, record


def _pod(number, is_replica, **details):
    made = record(f"web-{number}", **details)
    made["Pod"]["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "web"}] * is_replica
    return made


def _work_of_a_change(database, size, is_replica):
    node, changes, queue = f"shop-{size}", Changes(), ChangedNodes()
    FakeSite(database, node).report(*(_pod(number, is_replica) for number in range(size)))
    assess(database)
    poll(database, changes)
    assessor, tracker = Assessor(database, changes), Tracker(database, 120, time.time())
    tracker.tick([{}], time.time())
    tracker.wake([node])
    tracker.work(time.time())
    feed, wanted = Contents(database, Topics()), {}
    contexts = {node: feed.of_nodes({node: None}, {})[node].context}
    report = {"stream": "s1", "after": size, "conn": "c1", "records": [_pod(7, is_replica, waiting="Error")]}
    with changes.listening(queue.add), changes.listening(assessor.wake), changes.listening(tracker.wake):
        changes.announce(
            Ingest(database).store([DecodedMessage.of(node, encode(report))], time.time()).commits
        )
        work = {
            "assessor": work_of(database, lambda: assessor.work(Rules(), time.time())),
            "incidents": work_of(database, lambda: tracker.work(time.time())),
            "feed": work_of(database, lambda: wanted.update(feed.of_nodes(queue.take(1), contexts))),
        }
    assert sorted(topic.split("/")[2] for topic in wanted[node].entries) == ["nodes", "pods", "workloads"]
    return work


@pytest.mark.parametrize("is_replica", [False, True], ids=["small workloads", "one large workload"])
def test_a_change_takes_no_more_work_at_a_larger_site(sqlite_database, is_replica):
    small, large = (_work_of_a_change(sqlite_database, size, is_replica) for size in (30, 300))
    assert min(small.values()) > 0
    assert not {part: work for part, work in large.items() if work > 1.1 * small[part]}, small
