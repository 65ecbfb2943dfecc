import pytest

from tests.edge.sources.courier import Courier
from tests.support.subscriber import ROOT, Subscriber


@pytest.fixture
def courier(tmp_path, mosquitto, start):
    with Subscriber(mosquitto.port, f"{ROOT}/up/#") as wire:
        yield Courier(start, mosquitto, wire, tmp_path)
