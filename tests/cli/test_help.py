import os
import re
import shlex
import subprocess
import sys

import pytest

from podcourier.cli.main import COMMANDS
from tests.cli.commands import parsed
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


def test_bash_completes_with_the_line_that_the_overview_gives(run, fleet):
    setup = re.search(r"eval .*", run("--help").out)[0]
    script = f"""{setup}
        function=$(complete -p podcourier | grep -o '_podcourier\\w*')
        offer() {{
            COMP_WORDS=(podcourier "$@") COMP_CWORD=$# COMPREPLY=()
            $function podcourier
            echo "${{COMPREPLY[*]}}"
        }}
        offer s; offer get pods --no; offer get pods -o j; offer get pods po; offer history --node shop-1
    """
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    variables = environment(PATH=path, PODCOURIER_DB=fleet.db)
    done = subprocess.run(["bash", "-c", script], env=variables, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "scan status sql",
        "--node --not-ready --no-headers",
        "json",
        "pos-0 pos-1",
        "shop-17 shop-18 shop-19",
    ]
