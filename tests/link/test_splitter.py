import pytest
from hypothesis import given
from hypothesis import strategies as st

from podcourier.link.splitter import Splitter
from podcourier_schemas.limits import MIB, REPORT_WIRE_BYTES
from tests.support.network.flood import packet, publish_packet

PING_ANSWER, AT_QOS_1 = packet(0xD0, b""), packet(0x32, b"\x00\x01t\x00\x07" + bytes(200))
_payloads = st.binary() | st.sampled_from([124, 125, 16_380, 16_381]).map(bytes)
_messages = st.tuples(st.sampled_from(["t", "a/é" * 100]), _payloads, st.booleans())


def split(stream, size):
    messages = []
    splitter = Splitter(lambda topic, *rest: messages.append((topic.decode(), *rest)))
    return messages, b"".join(splitter.feed(stream[at : at + size]) for at in range(0, len(stream), size))


@given(st.lists(_messages | st.sampled_from([PING_ANSWER, AT_QOS_1]), max_size=6), st.integers(1, 300))
def test_messages_and_other_packets_are_told_apart_wherever_a_read_ends(sent, size):
    stream = b"".join(each if isinstance(each, bytes) else publish_packet(*each) for each in sent)
    messages, others = split(stream, size)
    assert messages == [each for each in sent if isinstance(each, tuple)]
    assert others == b"".join(each for each in sent if isinstance(each, bytes))


@pytest.mark.parametrize("size", [100_000, 10 * MIB])
def test_a_huge_message_is_cut_but_stays_too_long(size):
    (huge, small), others = split(
        publish_packet("t", bytes(5 * MIB)) + publish_packet("t", b"{}") + PING_ANSWER, size
    )
    assert REPORT_WIRE_BYTES < len(huge[1]) < 2 * MIB
    assert (small, others) == (("t", b"{}", False), PING_ANSWER)


@pytest.mark.parametrize("stream", [b"\x30\xff\xff\xff\xff\xff", b"\x30\x00"])
def test_what_is_not_mqtt_ends_the_connection(stream):
    with pytest.raises(ConnectionError):
        split(stream, 1)
