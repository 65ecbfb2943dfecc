"""One download of the pinned dependencies, for every test that installs podcourier.

pip takes longer to read an index's pages than to install, so the tests' pips read this folder instead.
"""

import fcntl
import hashlib
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from tests.support.programs import ROOT

_CACHE = Path.home() / ".cache" / "podcourier" / "wheels"
_PINS = ROOT / "requirements.txt"
# Installing and compiling these takes most of an installation's time. Where pip finds them on PYTHONPATH,
# it installs only the rest. None is an extra's, and test_install.py installs them for real.
LARGE_DEPENDENCIES = ("aiohttp", "alembic", "cryptography", "pydantic", "pygments", "rich", "sqlalchemy")


def _download(folder, *arguments):
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
    subprocess.run([*pip, *arguments], check=True)


def wheelhouse():
    """The folder of what podcourier needs to be built and installed, with its extras."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    folder = _CACHE / hashlib.sha256(f"{sys.version}{project}{_PINS.read_text()}".encode()).hexdigest()[:16]
    wanted = [f"{ROOT}[{','.join(project['optional-dependencies'])}]", "hatchling", "editables"]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            _download(folder, "--constraint", _PINS, *wanted)
            (folder / "complete").touch()
    return folder


def download_dropped_pins(earlier_pins, folder):
    """Fetch what an earlier release's requirements.txt pins, and this one's does not."""
    dropped = set(earlier_pins.read_text().splitlines()) - set(_PINS.read_text().splitlines())
    folder.mkdir()
    (folder / "pins.txt").write_text("\n".join(dropped))
    _download(folder, "--no-deps", "--requirement", folder / "pins.txt")
    return folder


def installed_files(package):
    """Its files in the tests' own environment, with their bytecode. Its commands name that Python, and are left out."""
    return [
        file for file in distribution(package).files if ".." not in file.parts and file.locate().is_file()
    ]


def link_large_dependencies(folder):
    """Returns the folder, for PYTHONPATH."""
    folder.mkdir()
    for package in LARGE_DEPENDENCIES:
        for top in {file.parts[0] for file in installed_files(package)}:
            (folder / top).symlink_to(distribution(package).locate_file(top))
    return folder


def pip_variables(*more_folders):
    """With these, pip reads no index, and leaves Python to compile the few modules that it imports."""
    return {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": " ".join(folder.as_uri() for folder in (wheelhouse(), *more_folders)),
        "PIP_COMPILE": "0",
    }
