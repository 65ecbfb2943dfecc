import json
import random

import pytest

from podcourier.cloud.ingest import batch, decoding
from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.queries.following import newest_of_each_name, pod_keys
from podcourier.cloud.store.rejects import KEPT_PER_NODE
from podcourier_schemas import decode, encode
from podcourier_schemas.codec import encoding_of
from podcourier_schemas.limits import PODS_PER_NODE
from tests.support.samples.damage import places
from tests.support.samples.sites import FakeSite, record, removal, rows


@pytest.fixture
def site(database):
    return FakeSite(database, "shop")


def _pods(database):
    return dict(rows(database, "SELECT name, restarts FROM pods"))


def _history(database):
    return rows(database, "SELECT name, CASE WHEN NOT removed THEN restarts END FROM history ORDER BY id")


@pytest.mark.parametrize(
    ("encoding", "answer"), [("json", "json"), ("msgpack", "msgpack"), ("packed", "msgpack")]
)
def test_the_smallest_report_is_stored_and_acknowledged_in_its_encoding(database, encoding, answer):
    report = {
        "stream": "s",
        "after": 0,
        "records": [{"UID": "u1", "Name": "web", "Status": {"phase": "Running"}}],
    }
    [(node, ack)] = Ingest(database).store([DecodedMessage.of("shop", encode(report, encoding))], 0).acks
    assert (node, encoding_of(ack), decode(ack)) == (
        "shop",
        answer,
        {"stream": "s", "seq": 1, "conn": None, "n": None},
    )
    assert rows(database, "SELECT node, uid, namespace, name, status FROM pods") == [
        ("shop", "u1", "default", "web", "Running")
    ]


def test_only_records_beyond_the_position_are_stored(database, site):
    changes = [record("web", restarts=count) for count in range(4)]
    site.report(*changes[:2])
    assert site.send({"stream": "s1", "after": 1, "records": changes[1:3]})["seq"] == 3
    assert site.send({"stream": "s1", "after": 0, "records": changes[:1]})["seq"] == 3
    assert site.send({"stream": "s1", "after": 4, "records": changes[3:]})["seq"] == 3
    assert site.send({"stream": "other", "after": 0, "records": changes[3:]})["stream"] == "s1"
    assert _history(database) == [("web", 0), ("web", 1), ("web", 2)]
    assert _pods(database) == {"web": 2}


def test_a_report_that_is_not_accepted_creates_no_node(database, site):
    assert site.send({"stream": "s", "after": 5, "conn": "c", "n": 1}) == {
        "stream": None,
        "seq": 0,
        "conn": "c",
        "n": 1,
    }
    assert rows(database, "SELECT node FROM nodes") == []


def test_a_live_report_sweeps_only_what_the_new_stream_did_not_write(database, site):
    site.report(*map(record, ("same", "changed", "past", "rejected", "gone")))
    FakeSite(database, "neighbour").report(record("theirs"))
    written = [
        record("same") | {"Restated": True},
        record("changed", restarts=1) | {"Restated": True},
        record("past", restarts=2) | {"Past": True},
        record("rejected") | {"Status": 7},
    ]
    site.send({"stream": "s2", "after": 0, "replaces": "s1", "records": written})
    assert "gone" in _pods(database)
    site.send({"stream": "s2", "after": 4, "live": True})
    assert _pods(database) == {"same": 0, "changed": 1, "past": 0, "rejected": 0, "theirs": 0}
    assert _history(database)[6:] == [("changed", 1), ("past", 2), ("gone", None)]
    assert rows(database, "SELECT pods FROM nodes WHERE node = 'shop'") == [(4,)]


def test_a_repeated_status_with_the_same_meaning_adds_no_history_but_a_new_label_does(database, site):
    site.report(record("web"), record("db"))
    reordered = json.loads(json.dumps(record("web"), sort_keys=True)) | {"Restated": True}
    reordered["Status"]["conditions"][0]["lastProbeTime"] = "2027-01-01T00:00:00Z"
    site.report(reordered, record("db", labels={"tier": "data"}) | {"Restated": True})
    assert _history(database) == [("web", 0), ("db", 0), ("db", 0)]


def test_latest_counts_only_at_the_position(database, site):
    site.report(record("web"))
    past = [record("web", restarts=1) | {"Past": True}]
    site.send({"stream": "s1", "after": 1, "records": past, "latest": [record("web", restarts=9)]})
    site.send({"stream": "s1", "after": 1, "records": past, "latest": [record("web", restarts=5)]})
    assert _pods(database) == {"web": 9}
    assert _history(database) == [("web", 0), ("web", 1)]


def test_a_pod_that_comes_and_goes_within_one_batch(database, site):
    site.report(record("web"))
    owned = record("job", labels={"com.docker.compose.service": "backup"})
    site.report(removal("web"), record("web", restarts=1), owned, removal("job"))
    assert _pods(database) == {"web": 1}
    assert rows(database, "SELECT workload, status FROM history WHERE removed ORDER BY id") == [
        ("web", "Removed"),
        ("backup", "Removed"),
    ]
    assert rows(database, "SELECT pods FROM nodes") == [(1,)]


def test_two_nodes_with_one_uid_have_a_row_each(database, site):
    site.report(record("web"))
    FakeSite(database, "other").report(record("web", restarts=3), removal("web"))
    assert rows(database, "SELECT node, restarts FROM pods") == [("shop", 0)]


def test_a_bad_record_takes_its_number_and_blocks_nothing(database, site):
    assert site.report(record("a"), {"UID": "x", "Name": "a/b", "Status": {}}, None, record("b"))["seq"] == 4
    assert set(_pods(database)) == {"a", "b"}
    (name_reason, excerpt), (none_reason, _) = sorted(rows(database, "SELECT reason, excerpt FROM rejects"))
    assert "Name: must be" in name_reason
    assert '"a/b"' in excerpt
    assert "must be an object" in none_reason


def test_bad_messages_land_in_rejects_and_spare_their_batch(database):
    good = {"stream": "s", "after": 0, "records": [record("web")], "node": {"heartbeat": -1}}
    messages = [("a", b"\0\xff"), ("a", b'{"after": 0}'), ("Not\x1bValid", encode(good)), ("b", encode(good))]
    outcome = Ingest(database).store([DecodedMessage.of(*message) for message in messages], 0)
    assert [node for node, _ in outcome.acks] == ["b"]
    assert sorted(
        (node, reason.split(":")[0]) for node, reason in rows(database, "SELECT node, reason FROM rejects")
    ) == [
        ("Not\\x1bValid", "bad topic"),
        ("a", "bad message"),
        ("a", "bad report"),
        ("b", "bad report"),
    ]
    assert rows(database, "SELECT node FROM pods") == [("b",)]


@pytest.mark.parametrize(("module", "step"), [(decoding.record, "workload_of"), (batch, "history_row")])
def test_a_bug_that_one_report_meets_spares_its_batch_and_gets_no_ack(database, monkeypatch, module, step):
    working = getattr(module, step)
    monkeypatch.setattr(module, step, lambda *values: 1 / 0 if "cursed" in values else working(*values))
    reports = {name: {"stream": "s", "after": 0, "records": [record(name)]} for name in ("a", "cursed", "b")}
    outcome = Ingest(database).store(
        [DecodedMessage.of(name, encode(sent)) for name, sent in reports.items()], 1000
    )
    assert [node for node, _ in outcome.acks] == sorted(_pods(database)) == ["a", "b"]
    [(node, reason)] = rows(database, "SELECT node, reason FROM rejects")
    assert node == "cursed" and "a bug in podcourier (ZeroDivisionError" in reason


def test_a_publishers_own_version_and_fractional_times_are_taken(database, site):
    site.report(
        record("web") | {"At": 2000.5}, version="kiosk/1.2+git5", addresses=["10.0.0.1/24"], clock=1e12
    )
    assert rows(database, "SELECT agent_version FROM nodes") == [("kiosk/1.2+git5",)]
    assert rows(database, "SELECT count(*) FROM pods WHERE observed_at < '1970-01-02'") == [(1,)]
    assert rows(database, "SELECT reason FROM rejects") == []


@pytest.mark.parametrize(
    ("first", "second", "newest"), [("2026", "2025", "u1"), ("2026", None, "u2"), (None, None, "u2")]
)
def test_of_one_name_the_newest_is_the_one_created_or_else_seen_last(database, site, first, second, newest):
    for uid, year in (("u1", first), ("u2", second)):
        sent = record("web", uid=uid)
        sent["Pod"]["metadata"]["creationTimestamp"] = year and f"{year}-01-01T00:00:00Z"
        site.report(sent)
    with database.reading() as connection:
        assert [pod.uid for pod in newest_of_each_name(pod_keys(connection, ["shop"])).values()] == [newest]


def test_a_noisy_node_pushes_out_only_its_own_rejects(database, site):
    FakeSite(database, "quiet").report("bad")
    for _ in range(3):
        site.report(*["bad"] * 700)
    assert sorted(rows(database, "SELECT node, count(*) FROM rejects GROUP BY node")) == [
        ("quiet", 1),
        ("shop", KEPT_PER_NODE),
    ]


def test_a_node_at_the_pod_limit_can_still_change_and_replace_pods(database, site):
    site.report(*({"UID": f"u{n}", "Name": f"p{n}", "Status": {}} for n in range(PODS_PER_NODE + 1)))
    site.report(record("p0", uid="u0", restarts=1), removal("p1", uid="u1"), record("new"))
    assert rows(database, "SELECT count(*), sum(restarts) FROM pods") == [(PODS_PER_NODE, 1)]
    assert rows(database, "SELECT reason FROM rejects") == [("the node is at the limit of 10,000 pods",)]


AWKWARD = [
    *(None, True, -1, 2**31 - 1, 2**63, 1.5, 1e308, "", [], {}, [None], [{}], {"\0": "\ud800"}),
    *("\0", "\udc00", "\\u0000", "'; --%s\t\\N\n\\."),
    *("0001-01-01T00:00:00Z", "0002-01-01T00:00:00Z", "1969-12-31T23:59:59.5Z"),
    *("9999-12-31T23:59:59.999-23:00", "9999-12-31T23:59:59.9999999Z"),
    random.Random(0).randbytes(5000).hex(),
]


def _full_report():
    full = record("web", at=1)
    full["Status"] |= {"podIP": "10.0.0.1", "hostIP": "10.0.0.2", "reason": "Why"}
    full["Status"]["conditions"][0]["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    full["Status"]["initContainerStatuses"] = [{"name": "init", "state": {"terminated": {"exitCode": 1}}}]
    full["Pod"]["metadata"] |= {
        "creationTimestamp": "",
        "ownerReferences": [{"kind": "ReplicaSet", "name": "a"}],
    }
    full["Pod"]["spec"]["nodeName"] = "kube"
    info = {"version": "1", "addresses": ["a"], "heartbeat": 1, "clock": 1, "backlog": 1, "dropped": 1}
    header = {"stream": "s", "after": 0, "conn": "c", "n": 1, "replaces": "r", "live": True, "bye": False}
    return header | {"node": info | {"source_error": "e"}, "records": [full], "latest": [removal("web")]}


def test_no_value_in_any_place_can_fail_a_batch_or_a_query(database):
    messages = []
    for place in range(len(list(places(_full_report())))):
        for value in AWKWARD:
            report = _full_report()
            parent, key = list(places(report))[place]
            parent[key] = value
            report["latest"] = report["latest"] if len(messages) % 5 == 0 else None
            messages.append(DecodedMessage.of(f"n{len(messages)}", json.dumps(report).encode()))
    outcome = Ingest(database).store(messages, 1_800_000_000)
    assert len(outcome.acks) > len(messages) / 2
    assert rows(database, "SELECT excerpt FROM rejects WHERE reason LIKE '%bug%'") == []
    for name in ("pods", "containers", "history", "nodes", "node_history", "rejects"):
        assert len(rows(database, f"SELECT * FROM {name}")) > 100


def test_only_the_ack_of_a_report_with_node_lists_the_clouds_features(site, monkeypatch):
    monkeypatch.setattr(batch, "FEATURES", ("one", "another"))
    assert site.report(record("web"))["features"] == ["one", "another"]
    assert "features" not in site.send({"stream": site.stream, "after": site.seq, "conn": "c1"})
