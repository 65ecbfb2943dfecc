import logging

import pytest

from podcourier.cloud.forward.kube import rate_limit
from tests.cloud.forward.rig import Cluster, Rig


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """With controllers, which call a Node unready after two missed renewals."""
    with Cluster(tmp_path_factory.mktemp("cluster"), node_grace="20s") as plane:
        yield plane


@pytest.fixture
def rig(cluster, sqlite_database):
    with Rig(cluster, sqlite_database) as made:
        yield made


@pytest.fixture
def writes(caplog):
    """`writes(text)`: the forwarder's writes so far that mention the text, except to Leases."""
    caplog.set_level(logging.DEBUG, rate_limit.log.name)

    def matching(text):
        sent = (r.args[0] for r in caplog.records if r.name == rate_limit.log.name)
        return [write for write in sent if text in write and "Lease" not in write]

    return matching
