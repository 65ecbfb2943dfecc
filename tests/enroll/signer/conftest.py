import pytest

from tests.conftest import db  # noqa: F401  Both kinds again, which the parent folder narrows to one.
from tests.enroll.signer.boxes import Direct


@pytest.fixture
def signer(fleet):
    return Direct(fleet)
