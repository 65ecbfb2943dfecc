import pytest

from podcourier.cloud.queries.incidents.silences import Silence

_TROUBLES = {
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
        ({}, [*_TROUBLES]),
    ],
)
def test_a_silence_covers_its_sites_or_only_their_workloads(scope, muted):
    silence = Silence(1, 0, 10, **scope)
    assert [name for name, trouble in _TROUBLES.items() if silence.covers(*trouble)] == muted
    assert silence.is_for_fleet == (not scope)
