import tempfile
from pathlib import Path

import pytest

from podcourier.edge.state.database import open_state
from tests.support.pair import Pair


@pytest.fixture
def pair(tmp_path, sqlite_database):
    with open_state(tmp_path) as disk:
        yield Pair(disk, sqlite_database)


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as folder:  # A socket's path may have only 108 bytes.
        yield Path(folder, "runtime.sock")
