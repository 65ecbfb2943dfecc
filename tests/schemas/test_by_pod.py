import json
from operator import itemgetter

import jsonschema
import pytest

from podcourier_schemas import DecodeError, decode, encode
from podcourier_schemas.by_pod import grouped
from podcourier_schemas.limits import REPORT_RECORDS
from tests.support.programs import ROOT
from tests.support.samples.sites import record

A1, A2, A3, B1, B2 = (record(name, restarts=int(count)) for name, count in ("a1", "a2", "a3", "b1", "b2"))
POSITION = {"stream": "s", "after": 0}
LATER = {"live": True, "node": {"backlog": 2}}
REPORT = POSITION | LATER | {"records": [A1, B1, A2], "latest": [B2, A3]}
ON_THE_WIRE = POSITION | {
    "by_pod": LATER | {"pods": [[A1, A2, A3], [B1, B2]], "records": [0, 1, 0], "latest": [1, 0]}
}


def test_only_the_position_stays_outside_by_pod():
    assert grouped(REPORT, itemgetter("UID")) == ON_THE_WIRE


@pytest.mark.parametrize("encoding", ["packed", "msgpack", "json"])
def test_decode_gives_the_records_in_order(encoding):
    assert decode(encode(ON_THE_WIRE, encoding)) == REPORT


def test_the_json_schema_describes_it():
    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/report.schema.json").read_text()))
    assert schema.is_valid(ON_THE_WIRE)
    assert not schema.is_valid(POSITION | {"by_pod": {"pods": [[{"UID": "u"}]], "records": [0]}})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"by_pod": []}, "valid dictionary"),
        ({"by_pod": {"records": [0]}}, "pods: Field required"),
        ({"by_pod": {"pods": [A1], "records": [0]}}, "pods.0: Input should be a valid list"),
        ({"by_pod": {"pods": [[A1]], "records": [-1]}}, "records.0"),
        ({"by_pod": {"pods": [[A1], [B1]], "records": [0, True]}}, "records.1"),
        ({"by_pod": {"pods": [[A1]], "records": [1]}}, "records names a record"),
        ({"by_pod": {"pods": [[A1]], "records": [0], "latest": [0]}}, "latest names a record"),
        ({"by_pod": {"pods": [[A1, None]], "records": [0]}}, "neither records nor latest"),
        ({"by_pod": {"pods": [[A1]], "records": [0] * (REPORT_RECORDS + 1)}}, f"at most {REPORT_RECORDS}"),
        ({"by_pod": {"pods": [[]] * (2 * REPORT_RECORDS + 1)}}, f"at most {2 * REPORT_RECORDS}"),
        ({"by_pod": {"pods": [[A1]], "records": [0]}, "records": [B1]}, "records must be inside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_one_is_refused_with_its_cause(keys, cause):
    with pytest.raises(DecodeError, match=f"by_pod is not valid: .*{cause}"):
        decode(encode(POSITION | keys))
