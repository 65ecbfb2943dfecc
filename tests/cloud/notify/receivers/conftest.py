import pytest

from tests.support.receivers import Hook


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook
