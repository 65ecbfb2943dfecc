"""Seeded properties of the file reader: whatever it is given, it answers with records or a message."""

import json
import random
from datetime import UTC, datetime

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from podcourier.edge.pods.registry import Registry
from podcourier.edge.sources.formats.documents import read_pods
from podcourier.edge.sources.source import SourceError
from podcourier_schemas.columns import kubectl_columns
from podcourier_schemas.records import checked
from tests.edge.sources.samples import pod, pod_list, recording
from tests.support.samples.damage import with_one_wrong_value

SAMPLES = [recording("cri/sidecar-running")["kubelet"], recording("docker/compose")["inspect"][0]]
text = st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff\xa0"), max_size=20)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**18), 10**18) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text.map("k".__add__), inner, max_size=3),
    max_leaves=12,
)


def count_records(data):
    """Fails if reading the data crashes, or gives a record that is not valid."""
    try:
        reading = read_pods(data, ["*"])
    except SourceError:
        return 0
    registry = Registry(1, {})
    registry.replace(0, reading.pods)
    registry.merge(datetime(2027, 1, 1, tzinfo=UTC))
    for record in registry.records.values():
        assert checked(record) == record
        kubectl_columns(record["Status"], record.get("Pod"))
    return len(registry.records)


@given(values, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]), st.sampled_from([None, 2]))
def test_json_and_yaml_read_back_what_was_written(value, encoding, indent):
    pods = pod_list(pod(extra=value))
    as_json = json.dumps(pods, indent=indent, ensure_ascii=False)
    for written in (as_json, yaml.safe_dump(pods, allow_unicode=True, indent=indent)):
        assert read_pods(written.encode(encoding)).pods["uid-web"].status["extra"] == value


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_list_that_is_cut_short_anywhere_is_a_failure(dump):
    whole = dump(pod_list(pod("a"), pod("b"))).rstrip().encode()
    for length in range(len(whole)):
        with pytest.raises(SourceError):
            read_pods(whole[:length])


def test_a_value_reads_the_same_wherever_the_decoders_window_ends():
    tail = ["é😀", -12345678.25, True, None, {"a": []}]
    for padding in range(32 * 1024 - 480, 32 * 1024 - 280):
        manifest = pod(extra=["x" * padding, *tail])
        assert read_pods(json.dumps([manifest]).encode()).pods["uid-web"].status == manifest["status"]


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_damaged_bytes_never_crash_it(dump):
    rng, whole = random.Random(1), dump(SAMPLES).encode()
    fragments = [
        *(bytes([byte]) for byte in b"{}[]\",:-#&*!|>%?'\\/\n\t\0\xff"),
        b"---\n",
        b"<<: ",
        b"9" * 5000,
        b"\\ud800",
    ]
    readable = 0
    for _ in range(600):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 40])] = rng.choice(fragments)
        readable += bool(count_records(bytes(data)))
    assert 0 < readable < 600


@pytest.mark.parametrize("sample", SAMPLES, ids=["pod", "container"])
def test_a_wrong_value_in_any_place_hides_no_other_pod(sample):
    for damaged in with_one_wrong_value(sample):
        assert count_records(json.dumps([damaged, pod()]).encode()) >= 1
