import pytest

from tests.enroll.signer.boxes import Direct


@pytest.fixture
def signer(fleet):
    return Direct(fleet)
