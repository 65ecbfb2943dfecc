import subprocess
import sys

import pytest

from tests.support.programs import ROOT, environment, find_program

# Each release that users may still run, and its commit.
RELEASES = {"0.1.0": "c30347c7a8ad3394df91b8be7deeebb2e8dee8dd"}


@pytest.fixture(scope="session", params=RELEASES)
def old(request, tmp_path_factory):
    """The command of an earlier release, installed from the repository's history with that release's pins."""
    version, commit = request.param, RELEASES[request.param]
    git = [find_program("git"), "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        pytest.skip(f"release {version} is not in this tree's git history")
    folder = tmp_path_factory.mktemp(version)

    def run(*command):
        return subprocess.run(
            command, cwd=folder, env=environment(), check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    run(*git, "archive", "--prefix=source/", f"--output={folder}/source.tar", commit)
    run("tar", "xf", "source.tar")
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python=venv/bin/python", "install", "--quiet", "--no-compile"]
    run(*pip, "--constraint=source/requirements.txt", "./source[postgres]")
    # -I: a PYTHONPATH or a working folder with this release's code in it must not count.
    program = [folder / "venv/bin/python", "-I", "-m", "podcourier"]
    assert version in run(*program, "--version").split()
    return program
