import pytest

from podcourier.cloud.queries.silences import Silence, covering

_TROUBLES = {
    "cloud": (None, {}, None),
    "north": ("shop-1", {"region": "north"}, None),
    "north's till": ("shop-1", {"region": "north"}, "till-2"),
    "south": ("shop-2", {"region": "south"}, None),
    "south's till": ("shop-2", {"region": "south"}, "till-2"),
    "south's web": ("shop-2", {"region": "south"}, "web"),
}


@pytest.mark.parametrize(
    ("scope", "muted"),
    [
        ({"node": "shop-1"}, ["north", "north's till"]),
        ({"node_selector": "region!=north"}, ["south", "south's till", "south's web"]),
        ({"workload": "till-*"}, ["north's till", "south's till"]),
        ({"workload": "till"}, []),
        ({"node": "shop-2", "workload": "*"}, ["south's till", "south's web"]),
        ({}, [*_TROUBLES][1:]),
    ],
)
def test_a_silence_covers_its_sites_or_only_their_workloads_and_never_the_cloud(scope, muted):
    silences = [Silence(1, 0, 10, **scope)]
    assert [name for name, trouble in _TROUBLES.items() if covering(silences, *trouble, 5)] == muted


def test_of_the_silences_that_hold_the_one_that_ends_last_is_named():
    long, short = Silence(1, 20, 40), Silence(2, 10, 30)
    found = [covering([long, short], "shop-1", {}, None, at) for at in (9, 10, 20, 39, 40)]
    assert found == [None, short, long, long, None]
