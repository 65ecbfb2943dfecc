"""The wire's limits, tried on a real cloud process that has a cap on its memory and its CPU time."""

import resource
import zlib
from contextlib import closing

import msgpack
from paho.mqtt import publish

from podcourier.cloud.store.database import read_store
from podcourier_schemas import encode
from podcourier_schemas.limits import KIB, MIB, PODS_PER_NODE, RECORD_DEPTH, REPORT_RECORDS
from tests.support.programs import wait_for_value
from tests.support.samples.sites import record, rows


def _cap():
    resource.setrlimit(resource.RLIMIT_DATA, (512 * MIB, 512 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def _report(*records):
    return encode({"stream": "s", "after": 0, "records": records})


def _with_status(**status):
    return {"UID": "u", "Name": "web", "Status": status}


def _zeros(mebibytes):
    deflate = zlib.compressobj()
    return b"".join(deflate.compress(bytes(MIB)) for _ in range(mebibytes)) + deflate.flush()


def _nested(depth):
    return {"deeper": _nested(depth - 1)} if depth else {}


def test_each_limit_is_named_and_holds_up_no_one_else(mosquitto, start, store):
    many_pods = ({"UID": f"u{n}", "Name": "web", "Status": {}} for n in range(PODS_PER_NODE + 1))
    too_much = {
        "wire": (b"{" + b" " * 30 * MIB + b"}", "limit of 1 MiB"),
        "unpacked": (_zeros(600), "limit of 16 MiB"),
        "values": (
            zlib.compress(msgpack.packb({"records": [[{}] * 60_000] * 250})),
            "limit of 1500000 values",
        ),
        "by-pod": (encode({"stream": "s", "after": 0, "by_pod": {"pods": [], "records": [0]}}), "by_pod"),
        "records": (_report(*[{}] * (REPORT_RECORDS + 1)), f"at most {REPORT_RECORDS}"),
        "record": (_report(_with_status(message="x" * 61 * KIB)), "limit of 60 KiB"),
        "depth": (_report(_with_status(**_nested(RECORD_DEPTH))), f"limit of {RECORD_DEPTH}"),
        "name": (_report(record("x" * 254)), "253 characters"),
        "pods": (_report(*many_pods), "limit of 10,000 pods"),
    }
    cloud = start("cloud", "--broker", mosquitto.url, "--db", store, "--no-feed", preexec_fn=_cap)
    cloud.wait_for_log("listening")
    messages = [(f"podcourier/v1/up/{node}", payload, 1) for node, (payload, _) in too_much.items()]
    messages.append(("podcourier/v1/up/good", _report(record("web")), 1))
    publish.multiple(messages, "127.0.0.1", mosquitto.port)

    with closing(read_store(store)) as database:
        wait_for_value(lambda: sorted(rows(database, "SELECT node FROM rejects")), sorted(zip(too_much)))
        for node, reason in rows(database, "SELECT node, reason FROM rejects"):
            assert too_much[node][1] in reason
        counts = "SELECT node, count(*) FROM pods GROUP BY node ORDER BY node"
        wait_for_value(lambda: rows(database, counts), [("good", 1), ("pods", PODS_PER_NODE)])
    assert cloud.stop() == 0
