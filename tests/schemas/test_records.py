import json
from functools import reduce

import jsonschema
import pytest

from podcourier_schemas.json_schemas import schema_files
from podcourier_schemas.records import BadRecord, checked
from tests.support.programs import ROOT
from tests.support.samples.sites import record, removal

GOOD = {"UID": "u1", "Name": "web", "Status": {"phase": "Running"}}
BAD = [
    ({"Name": "web", "Status": {}}, "UID: Field required"),
    ({"UID": "u1", "Name": "web"}, "Status is required"),
    (GOOD | {"UID": ""}, "UID: must be text of 1 to 253"),
    (GOOD | {"UID": 7}, "UID: must be text"),
    (GOOD | {"Name": "n" * 254}, "Name: must be text of 1 to 253"),
    *(
        (GOOD | {"Namespace": f"a{bad}b"}, "Namespace: must be text")
        for bad in "/+#\n\x7f\x85\uffff\U0001fffe"
    ),
    (GOOD | {"Status": "Running"}, "Status: Input should be a valid dict"),
    (GOOD | {"Status": {"containerStatuses": [{"restartCount": "3"}]}}, "containerStatuses.0.restartCount"),
    (GOOD | {"Status": {"containerStatuses": [{"restartCount": 2**31}]}}, "containerStatuses.0.restartCount"),
    (GOOD | {"Pod": {"metadata": {"labels": {"a": 1}}}}, "labels.a"),
    (GOOD | {"At": 10**18}, "At"),
    ([], "must be an object"),
]


def _nested(depth):
    """A record that is `depth` deep in all."""
    return GOOD | {"Status": reduce(lambda inner, _: {"a": inner}, range(depth - 2), {})}


@pytest.mark.parametrize(("bad", "cause"), BAD)
def test_a_bad_record_is_refused_with_its_cause(bad, cause):
    with pytest.raises(BadRecord, match=cause):
        checked(bad)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (GOOD | {"Status": {"message": "x" * 61_440}}, "limit of 60 KiB"),
        (_nested(33), "limit of 32"),
        (_nested(400), "limit of 32"),
        (GOOD | {"Status": {"blob": b"x"}}, "bytes value"),
        (GOOD | {"Status": {1: 2}}, "key that is not text"),
        (GOOD | {"Status": {"n": 2**70}}, "64 bits"),
    ],
)
def test_a_record_past_a_limit_or_beyond_json_is_refused(bad, cause):
    with pytest.raises(BadRecord, match=cause):
        checked(bad)


@pytest.mark.parametrize(
    "good", [_nested(32), GOOD | {"Name": "é" * 253}, GOOD | {"Status": {"message": "\\u0000"}}]
)
def test_a_record_at_a_limit_passes_unchanged(good):
    assert checked(good) == good


def test_nul_and_lone_surrogates_become_the_replacement_character():
    status = checked(GOOD | {"Status": {"message": "a\0b\ud800c", "\udfff": ["\0"]}})["Status"]
    assert status == {"message": "a\ufffdb\ufffdc", "\ufffd": ["\ufffd"]}


def test_the_json_schema_files_are_current():
    """If not: python -m podcourier_schemas.json_schemas schemas"""
    assert {path.name: path.read_text() for path in (ROOT / "schemas").glob("*.json")} == schema_files()


def test_the_json_schema_judges_records_as_the_cloud_does():
    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/report.schema.json").read_text()))
    assert schema.is_valid({"stream": "s", "after": 0, "records": [GOOD, record("a"), removal("a")]})
    assert not [bad for bad, _ in BAD if schema.is_valid({"stream": "s", "after": 0, "records": [bad]})]
