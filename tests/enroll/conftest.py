import os

import pytest

from tests.cli.conftest import run  # noqa: F401
from tests.enroll.fleets import EnrolledFleet
from tests.support.programs import environment


@pytest.fixture
def fleet(tmp_path):
    """Two enrolled sites. The broker runs once `fleet.start()` is called."""
    enrolled = EnrolledFleet(tmp_path / "the fleet", "shop-1", "shop-2")
    yield enrolled
    enrolled.stop()


@pytest.fixture
def db(store):
    """Nothing here depends on the kind of database."""
    return store


@pytest.fixture
def run_with(run, monkeypatch):  # noqa: F811
    """Run a command in this process, with these variables and in this folder."""

    def run_command(*arguments, env=None, cwd="."):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", environment(**env or {}))
            patch.chdir(cwd)
            return run(*arguments)

    return run_command
