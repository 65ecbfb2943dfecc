import os
import re
import shlex
import subprocess
import sys

import pytest

from podcourier.cli.main import COMMANDS
from tests.cli.commands import command_named, flags_of, parsed
from tests.support.programs import environment


def test_the_overview_gives_each_command_one_whole_line(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = run("--help").out.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in lines] == list(COMMANDS)
    assert [line for line in lines if not re.search(r"\w\.$", line)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_examples_that_parse(run, name):
    examples = run(name, "-h").out.partition("Examples:\n")[2].partition("\n\n")[0].splitlines()
    assert len(examples) >= 2
    for example in examples:
        parsed(name, *shlex.split(example.partition(f"podcourier {name}")[2].partition(" < ")[0]))
        assert f"podcourier {name}" in example


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_says_what_it_does(name):
    assert [flag.name for flag in flags_of(command_named(name)) if not flag.help] == []


def test_bash_completes_with_the_line_that_the_overview_gives(run):
    setup = re.search(r"eval .*", run("--help").out)[0]
    script = f"""{setup}
        function=$(complete -p podcourier | grep -o '_podcourier\\w*')
        offer() {{
            COMP_WORDS=(podcourier "$@") COMP_CWORD=$# COMPREPLY=()
            $function podcourier
            echo "${{COMPREPLY[*]}}"
        }}
        offer s; offer get pods --no; offer get pods -o j
    """
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(["bash", "-c", script], env=environment(PATH=path), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (
        "scan status sql signer silence\n--node --node-selector --not-ready --no-headers\njson\n",
        "",
    )


def test_names_are_completed_from_the_store(run, fleet, monkeypatch):
    def offered(line, db=fleet.db):
        monkeypatch.setenv("PODCOURIER_DB", db)
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        return [offer.removeprefix("plain,") for offer in run().out.split()]

    monkeypatch.setenv("_PODCOURIER_COMPLETE", "bash_complete")
    assert offered("podcourier get pods po") == ["pos-0", "pos-1"]
    assert offered("podcourier history --node shop-1") == ["shop-17", "shop-18", "shop-19"]
    assert offered("podcourier get nodes shop-1", db="no-such-store.db") == []
