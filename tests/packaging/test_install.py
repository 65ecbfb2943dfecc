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
PIP = [sys.executable, "-m", "pip", "--quiet"]
SAMPLES = ROOT / "deploy" / "compose" / "pods"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file which that lacks is missed too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    [built] = folder.glob("podcourier-*-py3-none-any.whl")
    return built


class Installation:
    def __init__(self, folder, wheel):
        self.folder = folder
        venv = folder / "venv"
        self.podcourier = venv / "bin" / "podcourier"
        self.variables = {
            "PYTHONPATH": "",
            "XDG_DATA_HOME": folder / "data",
            "XDG_STATE_HOME": folder / "state",
        }
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        install = [
            *PIP,
            f"--python={venv}/bin/python",
            "install",
            "--constraint",
            ROOT / "requirements.txt",
            wheel,
        ]
        subprocess.run(install, check=True, cwd=folder, env=environment(**pip_variables()))

    def run(self, *arguments, inside=()):
        command = [*inside, self.podcourier, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=environment(**self.variables), capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("installed"), wheel)


def package_files(wheel):
    return {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}


def test_the_wheel_holds_every_file_of_the_three_packages(wheel):
    in_the_tree = {
        str(path.relative_to(package.parent))
        for package in (ROOT / folder for folder in PACKAGES)
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    in_the_wheel = package_files(wheel)

    assert in_the_wheel == in_the_tree
    assert any(name.startswith("podcourier_schemas/dictionaries/") for name in in_the_wheel)
    assert {".html", ".css", ".js"} <= {Path(name).suffix for name in in_the_wheel}


def test_pip_builds_every_committed_file_of_the_packages_from_a_git_url(tmp_path):
    git = [find_program("git"), "-C", ROOT]
    if not (ROOT / ".git").exists():
        pytest.skip("this tree is not a git checkout")
    build = [*PIP, "wheel", "--no-deps", "--no-build-isolation", "--no-cache-dir", f"git+{ROOT.as_uri()}"]
    subprocess.run(build, check=True, cwd=tmp_path, env=environment(PIP_NO_INDEX=1))

    [built] = tmp_path.glob("podcourier-*.whl")
    committed = subprocess.check_output([*git, "ls-tree", "-r", "--name-only", "HEAD", *PACKAGES], text=True)
    assert package_files(built) == {path.partition("/")[2] for path in committed.splitlines()}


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
