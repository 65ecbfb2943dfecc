from datetime import UTC, datetime

import pytest

from podcourier.enroll.inviting import invite
from tests.enroll.fleets import EnrolledFleet


@pytest.fixture(autouse=True)
def own_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PODCOURIER_HOST_NAME", "box-1")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return EnrolledFleet(tmp_path_factory.mktemp("fleet"), "shop-1")


@pytest.fixture(scope="module")
def invitation(fleet):
    return invite(fleet.out, labels={}, uses=None, site=None, valid_for=3600, now=datetime.now(UTC)).path
