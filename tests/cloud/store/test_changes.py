"""A listener is told a commit's parts only when they are all that it has missed."""

import threading
import time
from contextlib import ExitStack
from queue import SimpleQueue

import pytest

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store.changes import ChangedNodes, Changes, Commit, Parts
from podcourier.cloud.store.watch import notify_group, watch_store
from podcourier_schemas import encode
from tests.support.samples.sites import FakeSite, record, removal

TILL, SCALE = (Parts({(f"uid-{name}", "default", name)}, set()) for name in ("till", "scale"))


@pytest.mark.parametrize(
    ("commits", "heard"),
    [
        ([(1, 2, TILL)], TILL),
        ([(1, 2, TILL), (2, 3, SCALE)], Parts(TILL.pods | SCALE.pods, set())),
        ([(1, 2, TILL), (1, 2, TILL)], TILL),
        ([(2, 3, SCALE)], None),
        ([(2, 3, SCALE), (1, 2, TILL)], None),
        ([(1, 2, None), (2, 3, SCALE)], None),
        ([(1, 2, TILL), (2, 3, Parts([("uid", "default", str(n)) for n in range(1000)]))], None),
    ],
    ids=["one", "two", "repeated", "one missed", "out of order", "one unnamed", "too many"],
)
def test_the_parts_that_a_queue_holds(commits, heard):
    changes, queue = Changes(), ChangedNodes()
    changes.announce_versions({"shop": 1})
    with changes.listening(queue.add):
        for commit in commits:
            changes.announce([Commit("shop", *commit)])
    assert (queue.take(5), bool(queue)) == ({"shop": heard}, False)


def test_ingest_names_a_removed_pod_and_both_names_of_a_renamed_one(sqlite_database):
    FakeSite(sqlite_database, "shop").report(*map(record, ("till", "scale", "door")))
    records = [removal("scale"), record("kiosk", uid="uid-till"), record("door")]
    report = encode({"stream": "s1", "after": 3, "conn": "c1", "records": records})
    [commit] = Ingest(sqlite_database).store([DecodedMessage.of("shop", report)], time.time()).commits
    assert commit.parts.pods == {*TILL.pods, *SCALE.pods, ("uid-till", "default", "kiosk")}


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_member_of_a_group_hears_of_the_parts_unless_they_are_too_many_for_postgres(database, monkeypatch):
    monkeypatch.setattr("podcourier.cloud.store.watch._POLL_S", 3600)  # A poll names no parts.
    FakeSite(database, "shop").report(record("till"))
    changes, heard, stop = Changes(), SimpleQueue(), threading.Event()
    watch = threading.Thread(target=watch_store, args=(database, changes, True, {}, stop))
    many = Parts([("uid", "default", "x" * 63)] * 200)
    with changes.listening(heard.put), ExitStack() as watching:
        watch.start()
        watching.callback(watch.join)
        watching.callback(stop.set)
        assert heard.get(timeout=60) == {"shop": None}
        version = changes.known()["shop"]
        with database.writing() as connection:
            notify_group(
                connection,
                [Commit("shop", version, version + 1, TILL), Commit("shop", version + 1, version + 2, many)],
            )
        assert [heard.get(timeout=60) for _ in range(2)] == [{"shop": TILL}, {"shop": None}]
