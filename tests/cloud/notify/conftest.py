import pytest

from tests.support.receivers import Hook


@pytest.fixture
def hook(cleanup):
    return cleanup.enter_context(Hook())


@pytest.fixture
def other(cleanup):
    return cleanup.enter_context(Hook())
