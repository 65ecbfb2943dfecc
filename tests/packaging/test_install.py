"""podcourier as a user installs it: in a new environment, outside the checkout, with no extras."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from podcourier.cli.main import COMMANDS
from tests.support.network.ports import free_port
from tests.support.programs import ROOT, Process, environment, find_program
from tests.support.wheels import pip_variables

pytestmark = pytest.mark.timeout(900)  # The first test also installs the dependencies.

PACKAGES = ["services/podcourier", "schemas/podcourier_schemas", "migrations/podcourier_migrations"]
SAMPLES = ROOT / "deploy" / "compose" / "pods"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file which that lacks is missed too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    [built] = folder.glob("podcourier-*-py3-none-any.whl")
    return built


@pytest.fixture(scope="module")
def git():
    """The last commit, and not the working tree."""
    find_program("git")
    if not (ROOT / ".git").exists():
        pytest.skip("this tree is not a git checkout")
    return f"git+{ROOT.as_uri()}"


class Installation:
    def __init__(self, folder, venv, requirement):
        self.folder = folder
        self.podcourier = venv / "bin" / "podcourier"
        self.variables = {
            "PYTHONPATH": "",
            "XDG_DATA_HOME": folder / "data",
            "XDG_STATE_HOME": folder / "state",
        }
        pip = venv / "bin" / "pip"
        subprocess.run([pip, "uninstall", "--quiet", "--yes", "podcourier"], check=True)
        install = [pip, "install", "--quiet", "--constraint", ROOT / "requirements.txt", requirement]
        subprocess.run(install, check=True, cwd=folder, env=environment(**pip_variables()))

    def run(self, *arguments, inside=()):
        command = [*inside, self.podcourier, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=environment(**self.variables), capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """The ways to install share it, so that the dependencies are installed once."""
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, venv, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp(request.param), venv, request.getfixturevalue(request.param))


def test_the_wheel_holds_every_file_of_the_three_packages(wheel):
    in_the_tree = {
        str(path.relative_to(package.parent))
        for package in (ROOT / folder for folder in PACKAGES)
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    in_the_wheel = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}

    assert in_the_wheel == in_the_tree
    assert any(name.startswith("podcourier_schemas/dictionaries/") for name in in_the_wheel)
    assert {".html", ".css", ".js"} <= {Path(name).suffix for name in in_the_wheel}


def test_a_pod_goes_from_edge_to_store_with_no_broker_given(installed, namespace, tmp_path):
    command = [*namespace.enter, installed.podcourier, "cloud"]
    cloud = Process(command, tmp_path / "cloud.log", env=installed.variables, cwd=installed.folder)
    try:
        cloud.wait_for_log("listening")
        edge = installed.run(
            "edge", "--node=shop", f"--source=file:{SAMPLES}", "--once", inside=namespace.enter
        )
        assert edge.returncode == 0, edge.stderr
        assert cloud.stop() == 0
    finally:
        cloud.kill()

    rows = json.loads(installed.run("get", "pods", "-o", "json").stdout)
    assert {(row["node"], row["name"], row["status"]) for row in rows} == {
        ("shop", "till", "Running"),
        ("shop", "label-printer", "CrashLoopBackOff"),
        ("shop", "price-import", "Completed"),
    }
    assert "Traceback" not in cloud.log


def test_every_command_loads_with_no_extras(installed):
    overview = installed.run("--help")
    assert overview.returncode == 0
    assert all(f"\n  {command} " in overview.stdout for command in COMMANDS)


def test_postgres_names_its_missing_extra(installed):
    done = installed.run("get", "pods", f"--db=postgres://127.0.0.1:{free_port()}/fleet")
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "podcourier[postgres]" in line


def test_cri_names_its_missing_extra(installed, tmp_path):
    done = installed.run("scan", f"cri:{tmp_path}/containerd.sock")
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "podcourier[cri]" in line
