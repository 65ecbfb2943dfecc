"""docs/reference/commands.md, protocol.md and python.md against the product."""

import importlib
import re

import pytest
from pydantic import BaseModel

from podcourier.cli.main import COMMANDS
from podcourier.cli.options.read import TIME
from podcourier.cli.options.values import DURATION, SIZE
from podcourier.cloud.store.database import database_url
from podcourier.edge.state.database import default_state_dir
from podcourier.link.identity import messages as identity
from podcourier_schemas import messages
from scripts import write_reference
from tests.cli.commands import command_named, flags_of
from tests.support.manual import DOCS, blocks, sections
from tests.support.samples.sites import FakeSite, record

PARTS = sections("reference/commands.md")
HEADINGS = {
    title.strip("`").lower().replace(" ", "-"): text
    for title, text in sections("reference/commands.md", "###").items()
}
PYTHON = (DOCS / "reference/python.md").read_text()


def row_of(text, first_cell):
    return re.search(rf"^\| `{first_cell}` \| (.*?) \|", text, re.MULTILINE)[1]


def test_the_commands_and_flags_are_those_of_the_cli():
    assert write_reference.PAGE.read_text() == write_reference.page(), "Run scripts/write_reference.py."


def flags_under(heading):
    """The long name of each flag that is described there, and the variable that the page's rule gives it."""
    entries = re.findall(r"^- `(?:-\w, )?(--[-\w]+)[^`]*`(†?)", HEADINGS[heading], re.MULTILINE)
    return {
        flag: None if mark else "PODCOURIER_" + flag[2:].upper().replace("-", "_") for flag, mark in entries
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_a_reader_finds_each_flag_of_a_command_and_its_variable(name):
    found = flags_under(name)
    for text, anchor in re.findall(r"\[`?([-\w]+)`?\]\(#(.*?)\)", HEADINGS[name]):
        there = flags_under(anchor)
        found |= {text: there[text]} if text.startswith("--") else there
    assert found == {max(flag.opts, key=len): flag.envvar for flag in flags_of(command_named(name))}


@pytest.mark.parametrize("kind", [DURATION, SIZE, TIME])
def test_the_spellings_on_the_page_are_accepted(kind):
    spellings = re.findall(r"`(\d[^`]*|now)`", row_of(PARTS["Settings"], kind.name.upper()))
    assert len({kind(spelling) for spelling in spellings}) == len(spellings) >= 3


def test_the_default_folders_are_those_on_the_page(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    for variable in ("XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    for path in (database_url(None).database, default_state_dir("NODE")):
        assert f"`{str(path).replace('/home/me', '~')}`" in PARTS["Settings"]


@pytest.mark.parametrize("module", [messages, identity])
def test_the_protocol_page_names_every_key_of_the_messages(module):
    models = [
        each for each in vars(module).values() if isinstance(each, type) and issubclass(each, BaseModel)
    ]
    keys = {key for model in models if model.__module__ == module.__name__ for key in model.model_fields}
    assert keys
    assert keys - set(re.findall(r"`(\w+)`", (DOCS / "reference/protocol.md").read_text())) == set()


@pytest.mark.parametrize("module", ["podcourier_schemas", "podcourier.lookup"])
def test_the_python_names_are_those_that_are_exported(module):
    table = PYTHON.partition(f"| `{module}` | is |\n")[2].partition("\n\n")[0]
    listed = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)))
    assert sorted(listed) == sorted(importlib.import_module(module).__all__)


def test_the_python_example_finds_its_pod(db, database, monkeypatch, capsys):
    till = record("pos-0", labels={"app": "pos"})
    till["Status"] |= {"hostIP": "10.0.0.7", "podIP": "10.42.0.9"}
    FakeSite(database, "shop-17").report(till)
    monkeypatch.setenv("PODCOURIER_DB", db)
    (example,) = blocks(PYTHON, "python")
    exec(example, {})
    assert capsys.readouterr().out == "10.42.0.9\n"
