import pytest

from tests.edge.sources.live.outage import Outage
from tests.edge.sources.live.pipeline import Pipeline
from tests.support.network.relay import Relay
from tests.support.network.subscriber import ROOT, Subscriber


@pytest.fixture
def pipeline(tmp_path, mosquitto, start):
    with Subscriber(mosquitto.port, f"{ROOT}/up/#") as wire:
        yield Pipeline(start, mosquitto, wire, tmp_path)


@pytest.fixture
def outage(tmp_path, mosquitto, control_plane, start):
    with Subscriber(mosquitto.port, f"{ROOT}/up/#") as wire, Relay(mosquitto.port) as relay:
        yield Outage(start, mosquitto, relay, wire, control_plane, tmp_path)
