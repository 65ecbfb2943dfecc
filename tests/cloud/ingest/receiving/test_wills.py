import pytest

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.receiving.wills import HeldWills
from podcourier_schemas import encode


def _arrives(node, at, **keys):
    message = DecodedMessage.of(node, encode({"stream": "s", "after": 0} | keys))
    message.arrived_at = at
    return message


def test_a_will_waits_until_the_broker_has_outlived_it_and_a_goodbye_does_not():
    wills = HeldWills()
    first, second = _arrives("a", 10, bye=True), _arrives("b", 10, bye=True)
    goodbye, report = _arrives("c", 10, bye=True, clean=True), _arrives("a", 10.1)
    assert wills.sift([first, second, goodbye, report]) == [goodbye, first, report]
    wills.confirm(9.9, now=10.2)
    assert not wills.are_due
    wills.confirm(10.4, now=10.5)
    assert wills.are_due
    assert (wills.sift([]), first.broker_stopped, second.broker_stopped) == ([second], False, False)


@pytest.mark.parametrize(
    "fault", [lambda wills: wills.lose_broker(11), lambda wills: wills.note_frozen_broker(10)]
)
def test_wills_from_a_broker_that_stopped_or_froze_are_marked_though_they_are_read_later(fault):
    wills = HeldWills()
    assert wills.sift([_arrives("a", 9.9, bye=True)]) == []
    fault(wills)
    wills.confirm(20, now=20)
    released = wills.sift([_arrives("b", 10.1, bye=True), _arrives("c", 19, bye=True)])
    assert [will.broker_stopped for will in released] == [True, True, False]


def test_wills_from_a_waking_broker_are_marked_though_the_cloud_was_held_up_meanwhile():
    """The cloud is held up before it reads the broker's first answer, and again after it."""
    wills = HeldWills()
    wills.note_frozen_broker(10)
    wills.confirm(7, now=14)
    wills.confirm(14.1, now=14.2)
    assert wills.sift([_arrives("a", 17, bye=True)]) == []
    wills.confirm(16.9, now=17.1)
    wills.confirm(16.9, now=18)
    wills.confirm(20, now=20)
    released = wills.sift([_arrives("b", 13.9, bye=True), _arrives("c", 17.5, bye=True)])
    assert [will.broker_stopped for will in released] == [True, True, False]


def test_a_clock_that_is_set_back_while_the_broker_wakes_excuses_no_later_will():
    wills = HeldWills()
    wills.note_frozen_broker(1000)
    wills.confirm(997, now=1001)
    for now in (10, 11, 12, 13):
        wills.confirm(now, now=now)
    assert [will.broker_stopped for will in wills.sift([_arrives("a", 12.5, bye=True)])] == [False]
