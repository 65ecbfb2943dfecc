import pytest

from tests.enroll.fleets import EnrolledFleet


@pytest.fixture
def fleet(tmp_path):
    """Two enrolled sites. The broker runs once `fleet.start()` is called."""
    enrolled = EnrolledFleet(tmp_path / "the fleet", "shop-1", "shop-2")
    yield enrolled
    enrolled.stop()


@pytest.fixture
def db(store):
    """Nothing here depends on the kind of database."""
    return store
