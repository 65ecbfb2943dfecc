import tempfile
from pathlib import Path

import pytest

from tests.edge.sources.live.outage import Outage
from tests.edge.sources.pipeline import Pipeline
from tests.support.network.relay import Relay
from tests.support.network.subscriber import ROOT, Subscriber


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as folder:  # A socket's path may have only 108 bytes.
        yield Path(folder, "runtime.sock")


@pytest.fixture
def pipeline(tmp_path, mosquitto, start):
    with Subscriber(mosquitto.port, f"{ROOT}/up/#") as wire:
        yield Pipeline(start, mosquitto, wire, tmp_path)


@pytest.fixture
def outage(tmp_path, mosquitto, control_plane, start):
    with Subscriber(mosquitto.port, f"{ROOT}/up/#") as wire, Relay(mosquitto.port) as relay:
        yield Outage(start, mosquitto, relay, wire, control_plane, tmp_path)
