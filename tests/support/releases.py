"""Installs an earlier release from the repository's history, with that release's pins."""

import subprocess
import sys

import pytest

from tests.support.programs import ROOT, environment, find_program
from tests.support.wheels import download_dropped_pins, pip_variables

# Each release that users may still run, and its commit.
RELEASES = {"0.1.0": "c30347c7a8ad3394df91b8be7deeebb2e8dee8dd"}


def installed_release(version, folder):
    """Its command. It is installed in `folder`, unless it is there already."""
    # -I: a PYTHONPATH or a working folder with this release's code in it must not count.
    program = [folder / "venv/bin/python", "-I", "-m", "podcourier"]
    if (folder / "venv/bin/podcourier").exists():
        return program
    git = [find_program("git"), "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", RELEASES[version]], capture_output=True).returncode:
        pytest.skip(f"release {version} is not in this tree's git history")

    def run(*command, **variables):
        return subprocess.run(
            command, cwd=folder, env=environment(**variables), check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    folder.mkdir(parents=True, exist_ok=True)
    run(*git, "archive", "--prefix=source/", f"--output={folder}/source.tar", RELEASES[version])
    run("tar", "xf", "source.tar")
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python=venv/bin/python", "install", "--quiet"]
    dropped = download_dropped_pins(folder / "source/requirements.txt", folder / "wheels")
    run(*pip, "--constraint=source/requirements.txt", "./source[postgres]", **pip_variables(dropped))
    assert version in run(*program, "--version").split()
    return program
