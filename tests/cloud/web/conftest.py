from contextlib import ExitStack, closing

import pytest

from podcourier.cloud.store.database import open_store
from tests.cloud.web.shops import open_shops
from tests.support.web import served


@pytest.fixture
def serve():
    """Serve a store until the test ends, and return a client."""
    with ExitStack() as running:
        yield lambda db, **settings: running.enter_context(served(db, **settings))


@pytest.fixture(scope="module")
def shops(module_db):
    """A client of the made-up chain, which no test changes."""
    with closing(open_store(module_db)) as database:
        open_shops(database)
    with served(module_db) as client:
        yield client
