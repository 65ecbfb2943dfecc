import pytest

from podcourier.cloud.ingest.receiving.peers import PeerWatch


@pytest.mark.parametrize(
    ("silences", "is_silent"), [([], False), ([0.6], False), ([0.1, 2], True), ([61], False)]
)
def test_a_member_is_covered_for_until_the_broker_has_disconnected_it(silences, is_silent):
    watch = PeerWatch()
    watch.beat(silences, 0)
    assert watch.one_is_silent == is_silent


@pytest.mark.parametrize("beats_first", [False, True])
@pytest.mark.parametrize(("silences", "was_covered"), [([0.1], True), ([], False)])
def test_a_member_that_wakes_learns_once_that_others_took_its_share(silences, was_covered, beats_first):
    watch = PeerWatch()
    watch.beat(silences, 0)
    assert not watch.took_our_share(1)
    if beats_first:
        watch.beat(silences, 10)
    assert [watch.took_our_share(10) for _ in range(2)] == [was_covered, False]
