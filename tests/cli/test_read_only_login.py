"""The manual's grants are enough for the commands that it names."""

import secrets
import time
from contextlib import closing

import psycopg
import pytest

from podcourier.cloud.store.database import open_store
from tests.cli.fleet import fill
from tests.support.manual import blocks, sections

_ON_VIEWS, _ON_ALL = blocks(sections("guides/postgres.md")["A login that only reads"], "sql")
_NEED_ONLY_VIEWS = [
    *(
        f"get {kind} -o {output}"
        for kind in ("pods", "containers", "nodes", "workloads", "crashes")
        for output in ("wide", "json")
    ),
    "get pods --not-ready -l app=pos --node nowhere",
    "get nodes --not-ready",
    "history -o wide --since 1d",
    "history -o json",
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


@pytest.mark.parametrize("command", _NEED_ONLY_VIEWS)
def test_a_login_that_may_read_only_the_views_gets_every_row(run, owner, command):
    theirs, owners = (run(*command.split(" "), "--db", db) for db in (_login(owner, _ON_VIEWS), owner))
    assert theirs.code == 0, theirs.err
    assert len(theirs.out.splitlines()) == len(owners.out.splitlines())


def test_a_command_that_reads_private_tables_names_the_grant_that_allows_it(run, owner):
    command = ["history", "-l", "app=pos", "--db"]
    refused = run(*command, _login(owner, _ON_VIEWS))
    assert refused.code == 1 and "docs/guides/postgres.md" in refused.err
    assert run(*command, _login(owner, _ON_ALL)).code == 0
