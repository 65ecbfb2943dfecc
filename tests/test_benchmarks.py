"""The benchmarks still run, and their figures reach the manual. No speed is asserted here."""

import importlib
import subprocess
import sys

import pytest

from benchmarks.__main__ import NAMES
from benchmarks.support.figures import Figure, at_least, markdown, rewrite
from tests.support.manual import DOCS
from tests.support.programs import ROOT, find_program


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
    for program in ("mosquitto", "initdb"):
        find_program(program)
    command = [sys.executable, "-m", "benchmarks", "sizing", "--scale", "0.005"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "pods (100,000 nodes): 3,000,000" in done.stdout
