"""The manual's grants are enough for the commands that it names."""

import secrets
import time
from contextlib import closing

import psycopg
import pytest

from podcourier.cloud.store.database import open_store
from tests.cli.fleet import fill
from tests.support.manual import blocks, sections

_ON_VIEWS, _ON_ALL = blocks(sections("guides/operations.md")["A login that only reads"], "sql")
_NEED_ONLY_VIEWS = [
    *(
        f"get {kind} -o {output}"
        for kind in ("pods", "containers", "nodes", "workloads", "crashes", "incidents")
        for output in ("wide", "json")
    ),
    "get pods --not-ready -l app=pos --node-selector !ring",
    "get incidents --since 7d -l app=pos --node-selector !ring",
    "get pods --uid uid-18 --show-labels",
    "get containers --not-ready -l app=pos",
    "get workloads --not-ready -l app=pos",
    "get nodes --not-ready --workload pos",
    "availability --since 7d",
    "availability --since 7d --by ring --node-selector !ring -o json",
    "rollout status pos --image shop/pos:1 --node shop-17 --timeout 0",
    "rollout status pos --image shop/pos:2 --node shop-18 --timeout 0 -o json",
    "history -o wide --since 1d",
    "history -o json",
    "availability --since 30d --by region",
    "rollout status pos --image shop/pos:2 --for 0 --min 1% --node-selector !region",
    "sql TABLE\tnodes",
]


@pytest.fixture(scope="module")
def owner(postgres):
    db = postgres.new_database()
    with closing(open_store(db)) as database:
        fill(database, int(time.time()))
    return db


def _login(owner, grants):
    name = f"reader_{secrets.token_hex(4)}"
    with psycopg.connect(owner) as connection:
        connection.execute(f"CREATE ROLE {name} LOGIN; {grants.replace('TO reader', f'TO {name}')}")
    return owner.replace("postgres@", f"{name}@")


@pytest.fixture(scope="module")
def reader(owner):
    return _login(owner, _ON_VIEWS)


@pytest.mark.parametrize("command", _NEED_ONLY_VIEWS)
def test_a_login_that_may_read_only_the_views_gets_every_row(run, owner, reader, command):
    theirs, owners = (run(*command.split(" "), "--db", db) for db in (reader, owner))
    assert theirs.code == owners.code, theirs.err
    assert len(theirs.out.splitlines()) == len(owners.out.splitlines()) > 1, theirs.err


def test_a_command_that_reads_private_tables_names_the_grant_that_allows_it(run, owner, reader):
    command = ["history", "-l", "app=pos", "--db"]
    refused = run(*command, reader)
    assert refused.code == 1 and "docs/guides/operations.md" in refused.err
    assert run(*command, _login(owner, _ON_ALL)).code == 0
