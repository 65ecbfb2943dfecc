"""The benchmarks still run, and their figures reach the manual. No speed is asserted here."""

import asyncio
import importlib

import pytest

from benchmarks import sizing
from benchmarks.__main__ import NAMES
from benchmarks.support import pods
from benchmarks.support.connected_sites import Site, connected, issue_logins, until
from benchmarks.support.environment import NOW, Environment, credentials, expect_history, scalar
from benchmarks.support.figures import Figure, at_least, markdown, rewrite
from tests.support.manual import DOCS
from tests.support.programs import wait_for_value


@pytest.mark.parametrize("name", NAMES)
def test_each_benchmark_has_its_command_and_its_table_in_the_manual(name):
    assert callable(importlib.import_module(f"benchmarks.{name}").measure)
    page = (DOCS / "development/performance.md").read_text()
    assert f"`python -m benchmarks {name}`" in page
    assert f"<!-- figures: {name} -->" in page


def test_a_missed_target_is_written_as_missed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- figures: a -->\nold\n<!-- end -->\nAfter\n")
    figures = [Figure("rate", "9/s", "SQLite"), at_least("share", 0.4, 0.5, "{:.0%}", "SQLite")]
    rewrite(page, "a", markdown(figures))
    assert page.read_text().splitlines() == [
        *("Before", "<!-- figures: a -->", ""),
        "|  | SQLite | target |",
        "| --- | --- | --- |",
        "| rate | 9/s |  |",
        "| share | 40%, **missed** | at least 50% |",
        *("", "<!-- end -->", "After"),
    ]


def test_filling_an_empty_table_leaves_the_next_one_alone(tmp_path):
    page, rest = tmp_path / "page.md", "<!-- end -->\n<!-- figures: b -->\nkept\n<!-- end -->\n"
    page.write_text(f"<!-- figures: a -->\n{rest}")
    rewrite(page, "a", "new")
    assert page.read_text() == f"<!-- figures: a -->\n\nnew\n\n{rest}"


def test_a_small_simulated_fleet_is_stored_and_sized():
    with Environment(scale=0.01) as env:
        assert min(sizing.measure_bytes(env, NOW)) > 0


def test_simulated_sites_log_in_deliver_and_leave_their_wills():
    async def deliver(sites, broker):
        async with connected(sites, broker):
            await until(lambda: not any(site.backlog for site in sites))

    with Environment(scale=1) as env, env.tls_broker() as broker, env.database("SQLite") as db:
        logins = issue_logins(broker, ["shop-1", "shop-2"], retired=1)
        sites = [Site(node, login, 0, pods.records(node, 3, [0])) for node, login in logins.items()]
        with env.cloud(broker, db, *credentials(broker, "cloud")):
            asyncio.run(asyncio.wait_for(deliver(sites, broker.broker(None)), 60))
            expect_history(db, 6)
            wait_for_value(lambda: scalar(db, "SELECT count(*) FROM nodes WHERE state = 'offline'"), 2)
