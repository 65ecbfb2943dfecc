import hashlib
import json
import random
import zlib
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podcourier_schemas import Ack, DecodeError, PodStatusRequest, Report, decode, encode
from podcourier_schemas.limits import MIB

GOLDEN = Path(__file__).parent / "golden"
ENCODINGS = ("json", "msgpack", "packed")
STATUS = {"phase": "Running", "message": "café", "conditions": [{"type": "Ready", "status": "True"}]}
REPORT = {
    "stream": "9f3c61d2",
    "after": 7,
    "conn": "c0ffee01",
    "n": 3,
    "live": True,
    "records": [
        {"UID": "u1", "Name": "web", "Namespace": "shop", "Status": STATUS, "At": 1798184616630},
        {"UID": "u0", "Name": "old", "Removed": True},
    ],
}
RELEASED_DICTIONARIES = {"v1.bin": "aa6753e53ed50dbe7fbbd04365190cbb4a9dd20bda27a6a016fc4da35adb68ca"}

scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    scalars | st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=20
)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_golden_bytes_still_read(encoding):
    assert decode((GOLDEN / f"report.{encoding}").read_bytes()) == REPORT


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
def test_golden_bytes_are_still_written(encoding):
    assert encode(REPORT, encoding) == (GOLDEN / f"report.{encoding}").read_bytes()


def test_packed_is_msgpack_in_zlib_with_the_dictionary():
    """Its bytes differ between builds of zlib, so only the header is golden."""
    packed = encode(REPORT)
    dictionary = files("podcourier_schemas").joinpath("dictionaries/v1.bin").read_bytes()
    assert packed[:6] == (GOLDEN / "report.packed").read_bytes()[:6]
    assert zlib.decompressobj(zdict=dictionary).decompress(packed) == (GOLDEN / "report.msgpack").read_bytes()


@pytest.mark.parametrize("name", RELEASED_DICTIONARIES)
def test_a_released_dictionary_never_changes(name):
    content = files("podcourier_schemas").joinpath("dictionaries", name).read_bytes()
    assert hashlib.sha256(content).hexdigest() == RELEASED_DICTIONARIES[name]


@given(st.dictionaries(st.text().filter("by_pod".__ne__), values, max_size=20), st.sampled_from(ENCODINGS))
def test_any_message_survives_the_trip(message, encoding):
    assert decode(encode(message, encoding)) == message


def test_models_encode_as_their_keys_and_ignore_unknown_ones():
    record = PodStatusRequest(UID="u1", Name="web", Status={"phase": "Running", "future": 1})
    assert decode(encode(Report(stream="s", after=0, records=[record]))) == {
        "stream": "s",
        "after": 0,
        "records": [{"UID": "u1", "Name": "web", "Status": {"phase": "Running", "future": 1}}],
    }
    assert Ack.model_validate({"stream": "s", "seq": 1, "future": True}).seq == 1


@pytest.mark.parametrize("saved_as", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it_reads(saved_as):
    assert decode(f"\r\n{json.dumps(REPORT, indent=2)}\r\n".encode(saved_as)) == REPORT


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "empty"),
        (b"[1]", "starts with byte 0x5b"),
        (b" 1", "not an object"),
        (b'{"stream": ', "not valid JSON"),
        (b'{"a":' * 100_000, "nested too deep"),
        (b"\x81\xa1a" * 100_000, "nested too deep"),
        (b"\x82\xa1a\x01", "not valid msgpack"),
        (b"\x81\x90\x01", "not valid msgpack"),
        (b"\x81\xa1a\xdd\xff\xff\xff\xff", "not valid msgpack"),
        (encode(REPORT)[:-5], "cut short"),
        (encode(REPORT)[:2] + b"\0\0\0\1", "unknown dictionary"),
        (b"{" + b" " * MIB + b"}", "1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_message_is_refused_with_its_cause(payload, cause):
    with pytest.raises(DecodeError, match=cause):
        decode(payload)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_damaged_bytes_give_a_message_or_a_decode_error(encoding):
    rng, refused = random.Random(1), 0
    for _ in range(3000):
        damaged = bytearray(encode(REPORT, encoding))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(damaged))
            damaged[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 3))
        refused += 1
        with suppress(DecodeError):
            assert isinstance(decode(bytes(damaged)), dict)
            refused -= 1
    assert refused > 1000
