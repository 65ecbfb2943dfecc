import json
import logging
import os
import sys
import time
from typing import NamedTuple

import pytest

from podcourier.cli.main import main
from podcourier.cloud.store.database import open_store
from tests.cli.fleet import fill


class Store(NamedTuple):
    db: str
    database: object
    now: float


@pytest.fixture(scope="module")
def fleet(module_db):
    """The store that `fleet.py` describes, once SQLite and once Postgres. Tests only read it."""
    store = Store(module_db, open_store(module_db), int(time.time()))
    fill(store.database, store.now)
    yield store
    store.database.close()


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def column(self, name):
        return [row[name] for row in self.json]


@pytest.fixture(autouse=True)
def no_settings_from_the_caller(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PODCOURIER_")]:
        if not name.startswith("PODCOURIER_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture
def run(capsys, monkeypatch, caplog):
    """Run a command in this process, which is many times quicker than starting one."""
    for logger in (None, "podcourier"):
        caplog.set_level(logging.WARNING, logger)  # This has pytest undo the levels that a command sets.

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["podcourier", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending, monkeypatch.context() as patch:
            # A handler that the command adds would outlive the captured stream that it writes to.
            patch.setattr(logging.root, "handlers", [])
            main()
        return Outcome(ending.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def ask(run, fleet):
    return lambda *arguments: run(*arguments, "--db", fleet.db)
