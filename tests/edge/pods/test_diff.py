import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podcourier.edge.pods.diff import changes_to
from tests.support.programs import ROOT
from tests.support.samples.damage import places
from tests.support.samples.sites import record

RECORDED = [
    {"UID": "u", "Name": "n", "Status": pod["status"]}
    for path in sorted((ROOT / "tests/recordings/cri").glob("*.json"))
    if (pod := json.loads(path.read_text())["kubelet"])
]


def _is_change(before, after):
    return bool(changes_to({"u": before}, {"u": after}, at=0))


def _respelled(value, rng, key=""):
    if isinstance(value, dict):
        fields = [(name, _respelled(field, rng, name)) for name, field in value.items()]
        fields.append(("unset", rng.choice([None, "", [], {}, {"deeper": None}])))
        if "lastProbeTime" in value:
            fields = [field for field in fields if field[0] != "lastProbeTime"]
            fields.append(("lastProbeTime", f"2027-01-01T00:00:{rng.randint(10, 59)}Z"))
        return dict(rng.sample(fields, len(fields)))
    if isinstance(value, list):
        items = [_respelled(item, rng) for item in value]
        return rng.sample(items, len(items)) if key.endswith(("Statuses", "conditions")) else items
    if isinstance(value, str) and key.endswith(("At", "Time")):
        return value.replace("Z", rng.choice(["Z", ".000000000Z", "+00:00", "z"]))
    return value


@given(st.sampled_from(RECORDED), st.randoms(use_true_random=True))
def test_another_spelling_is_no_change(recorded, rng):
    assert not _is_change(recorded, recorded | {"Status": _respelled(recorded["Status"], rng)})


@given(st.sampled_from(RECORDED), st.data())
def test_any_other_value_is_a_change(recorded, data):
    changed = copy.deepcopy(recorded)
    leaves = [
        (parent, key)
        for parent, key in places(changed["Status"])
        if key != "lastProbeTime" and not isinstance(parent[key], dict | list)
    ]
    parent, key = leaves[data.draw(st.integers(0, len(leaves) - 1))]
    parent[key] = f"{parent[key]}!" if isinstance(parent[key], str) else parent[key] + 1
    assert _is_change(recorded, changed)


def test_one_instant_in_another_zone_is_no_change():
    before, after = (
        {"Name": "n", "Status": {"startTime": t}}
        for t in ("2026-01-01T00:00:00Z", "2026-01-01T02:00:00+02:00")
    )
    assert not _is_change(before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"Status": {"state": {"running": {}}}}, {"Status": {"state": {"waiting": {}}}}),
        ({"Pod": {"metadata": {"labels": {}}}}, {"Pod": {"metadata": {"labels": {"canary": ""}}}}),
        (
            {"Status": {"podIPs": [{"ip": "a"}, {"ip": "b"}]}},
            {"Status": {"podIPs": [{"ip": "b"}, {"ip": "a"}]}},
        ),
        ({}, {"Name": "renamed"}),
    ],
)
def test_what_looks_empty_or_reordered_can_be_a_change(before, after):
    assert _is_change({"Name": "n"} | before, {"Name": "n"} | after)


def test_a_replaced_pod_goes_before_its_successor_comes():
    old, new = record("web", uid="old"), record("web", uid="new")
    assert changes_to({"old": old}, {"new": new, "old": None}, at=5) == [
        {"UID": "old", "Name": "web", "Namespace": "default", "At": 5, "Removed": True},
        new | {"At": 5},
    ]
