import pytest

from podcourier.edge.state.database import open_state
from tests.support.pair import Pair


@pytest.fixture
def pair(tmp_path, sqlite_database):
    with open_state(tmp_path) as disk:
        yield Pair(disk, sqlite_database)
