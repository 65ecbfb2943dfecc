import pytest

from podcourier.cloud.store.database import open_store
from podcourier.edge.state import open_state
from tests.support.pair import Pair


@pytest.fixture
def pair(tmp_path):
    database = open_store(str(tmp_path / "store.db"))
    with open_state(tmp_path) as disk:
        yield Pair(disk, database)
    database.close()
