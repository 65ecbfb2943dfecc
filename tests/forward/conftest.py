import logging

import pytest

from podcourier.cloud.store.database import open_store
from tests.forward.rig import Cluster, Rig


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """With controllers, which call a Node unready after two missed renewals."""
    plane = Cluster(tmp_path_factory.mktemp("cluster"), node_grace="20s")
    try:
        plane.install()
        yield plane
    finally:
        plane.down()


@pytest.fixture
def store(tmp_path):
    database = open_store(str(tmp_path / "store.db"))
    yield database
    database.close()


@pytest.fixture
def rig(cluster, store):
    made = Rig(cluster, store)
    yield made
    try:
        made.stop()
    finally:
        cluster.call("DELETE", "/api/v1/nodes")


@pytest.fixture
def writes(caplog):
    """`writes(text)`: the forwarder's writes so far that mention the text, Leases aside."""
    caplog.set_level(logging.DEBUG, "podcourier.cloud.forward.writer")

    def matching(text):
        sent = (r.args[0] for r in caplog.records if r.name.endswith("forward.writer"))
        return [write for write in sent if text in write and "Lease" not in write]

    return matching
