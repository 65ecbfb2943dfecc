import json

import msgpack

from podcourier_schemas import encode
from tests.support.network.ports import free_port
from tests.support.network.subscriber import ROOT
from tests.support.programs import podcourier
from tests.support.samples.sites import record, removal

REPORT = {"stream": "s1", "after": 0, "records": [record("web", waiting="Error"), removal("db"), {"UID": 1}]}
WEB, DB, BAD = REPORT["records"]
BY_POD = {"stream": "s1", "after": 0, "by_pod": {"pods": [[BAD], [WEB], [DB]], "records": [1, 2, 0]}}


def tapped(start, broker, messages, count, *flags):
    tap = start("tap", "--broker", broker.url, "--count", count, *flags)
    tap.wait_for_log("listening")
    for topic, payload in messages:
        broker.publish(f"{ROOT}/{topic}", payload)
    assert tap.popen.wait(60) == 0
    return tap.log.splitlines()[1:]


def test_tap_decodes_each_encoding_and_survives_bad_payloads(start, mosquitto):
    encodings = ["packed", "msgpack", "json"]
    bad = [b"\x00junk", msgpack.packb({"stream": {b"key": 1}})]
    payloads = [*bad, *(encode(REPORT, encoding) for encoding in encodings)]
    lines = tapped(start, mosquitto, [("up/a", payload) for payload in payloads], 5, "-o", "json")
    events = [json.loads(line) for line in lines]
    assert ["error" in message for message in events] == [True, True, False, False, False]
    assert [(message["encoding"], message["message"]) for message in events[2:]] == [
        (e, REPORT) for e in encodings
    ]


def test_tap_shows_one_nodes_traffic_with_a_line_for_each_record(start, mosquitto):
    messages = [
        ("up/other", encode(REPORT)),
        ("up/a", encode(BY_POD)),
        ("down/a", encode({"seq": 3, "\x1b[2J": 1}, "msgpack")),
        ("pods/a/default/web", encode(record("web"), "json")),
        ("pods/a/default/web", b""),
    ]
    lines = tapped(start, mosquitto, messages, 4, "--node", "a", "--feed")
    assert [line if line.startswith(" ") else line.split("B ", 1)[1] for line in lines] == [
        'packed stream="s1" after=0',
        "  records: default/web Error ready=0/1 restarts=0 uid=uid-web",
        "  records: default/db Removed uid=uid-db",
        "  records: bad record: UID: must be text of 1 to 253 characters, with no /, +, # or control character",
        r"msgpack seq=3 \x1b[2J=1",
        "json default/web Running ready=1/1 restarts=0 uid=uid-web",
        "empty",
    ]


def test_tap_shows_one_nodes_incidents_and_their_emptied_topics(start, mosquitto):
    rows = [(1, encode({"node": "other"}, "json")), (2, encode({"node": "a"}, "json")), (1, b""), (2, b"")]
    lines = tapped(start, mosquitto, [(f"incidents/{n}", row) for n, row in rows], 2, "--node", "a", "--feed")
    assert [line.partition("/incidents/")[2] for line in lines] == ['2 12B json node="a"', "2 0B empty"]


def test_tap_without_a_broker_fails_in_one_line():
    done = podcourier("tap", "--broker", f"mqtt://127.0.0.1:{free_port()}", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
