"""The commands of docs/development/contributing.md, in a new checkout on a machine that has little more than make."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.packaging.checkout import copy_checkout
from tests.support.manual import DOCS, blocks, sections
from tests.support.programs import environment, find_program
from tests.support.wheels import link_large_dependencies, pip_variables

pytestmark = pytest.mark.timeout(900)


class BareMachine:
    def __init__(self, folder):
        self.checkout = copy_checkout(folder / "my checkout")
        self._programs = folder / "bin"
        self._programs.mkdir()
        for name in ("make", "sh", "echo", "touch"):
            (self._programs / name).symlink_to(find_program(name))
        self._variables = environment(
            PATH=self._programs,
            MAKEFLAGS="",
            XDG_CACHE_HOME=folder / "cache",
            PODCOURIER_TEST_TOOLS=folder / "tools",
            PODCOURIER_HTTP="127.0.0.1:0",
            PODCOURIER_PACE=0,
        )
        # make passes its own command line on to the tests.
        for name in ("PYTHON", "MAKELEVEL"):
            self._variables.pop(name, None)

    def install_python(self):
        """Not as a link: through one, a Python that was built elsewhere does not find its library."""
        python = self._programs / "python3"
        python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        python.chmod(0o755)
        self._variables |= pip_variables()
        self._variables["PYTHONPATH"] = str(link_large_dependencies(self.checkout.parent / "modules"))

    def run(self, script):
        return subprocess.run(
            ["sh", "-ec", script], cwd=self.checkout, env=self._variables, capture_output=True, text=True
        )


@pytest.fixture
def machine(tmp_path):
    return BareMachine(tmp_path)


def test_make_demo_sets_itself_up_and_adds_a_real_site_and_pip_installs_the_checkout(machine):
    machine.install_python()
    demo = machine.run('make demo SOURCE="file:$PWD/deploy/compose/pods"')
    assert demo.returncode == 0, demo.stderr
    assert "label-printer" in demo.stdout and "Try next:" in demo.stdout
    assert not (machine.checkout / ".venv/bin/pytest").exists()
    assert "pip install" not in machine.run("make --dry-run demo").stdout

    [install] = blocks(sections("development/contributing.md")["Dependencies"], "sh")
    done = machine.run(f"PATH=$PWD/.venv/bin:$PATH\n{install}podcourier --version")
    assert "Successfully installed podcourier" in done.stdout and done.returncode == 0, done.stderr


def test_with_no_python_make_says_which_one_it_needs(machine):
    done = machine.run("make demo")
    assert done.returncode != 0 and "Python 3.11 or later is not on PATH" in done.stderr
    assert not (machine.checkout / ".venv").exists()


def test_with_no_conda_make_says_how_to_get_the_servers(machine):
    done = machine.run("make tools")
    assert (
        done.returncode != 0
        and "micromamba" in done.stderr
        and "docs/development/contributing.md" in done.stderr
    )


def test_the_page_and_the_help_name_the_same_targets_and_each_exists(machine):
    documented = re.findall(
        r"^\| `make (\w+)", (DOCS / "development/contributing.md").read_text(), re.MULTILINE
    )
    assert documented == re.findall(r"^make (\w+)", machine.run("make").stdout, re.MULTILINE) != []
    assert machine.run(f"make --dry-run {' '.join(documented)}").returncode == 0
