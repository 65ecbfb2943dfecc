"""A fleet with more sites than an old SQLite has variables. tests/conftest.py sets that limit."""

import time
from contextlib import closing

import pytest

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store.database import open_store
from podcourier_schemas import encode
from tests.cli.fleet import till
from tests.support.samples.sites import DAY, HOUR, assess

_NODES = [f"shop-{number}" for number in range(1001)]
_LISTED = ",".join(_NODES)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """At each site, `pos` has crashed once."""
    db, then = str(tmp_path_factory.mktemp("large") / "store.db"), time.time() - HOUR
    pod = till("pos-0", then, then - HOUR, restarts=1, exited=(1, then))
    report = encode({"stream": "s", "after": 0, "node": {"heartbeat": DAY}, "records": [pod]})
    with closing(open_store(db)) as database:
        Ingest(database).store([DecodedMessage.of(node, report) for node in _NODES], then)
        label_sites(database, {node: {"site": node} for node in _NODES})
        assess(database)
    return db


@pytest.mark.parametrize(
    "command",
    [
        ["get", "workloads", "--node", _LISTED],
        ["get", "nodes", *_NODES],
        ["get", "crashes", "--node-selector", f"site in ({_LISTED})"],
        ["history", "-l", f"app notin ({_LISTED})"],
        ["availability", "--since", "1d", "--by", "node", "--node", _LISTED],
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_a_command_lists_every_site(run, large, command):
    assert len(run(*command, "--db", large, "-o", "json").json) == len(_NODES)


def test_a_rollout_is_judged_at_every_site(run, large):
    done = run(
        "rollout", "status", "pos", "--image", "shop/pos:2", "--timeout", 0, "--db", large, "-o", "csv"
    )
    assert done.out.count("shop-") == len(_NODES), done.err
