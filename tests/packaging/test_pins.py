import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.programs import ROOT

LINES = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]


def test_each_line_is_one_exact_version_that_pip_takes_as_a_constraint():
    assert LINES
    for pin in map(Requirement, LINES):
        assert ([bound.operator for bound in pin.specifier], pin.url, pin.extras) == (["=="], None, set()), (
            pin
        )


def test_the_pins_satisfy_all_that_pyproject_declares():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [
        settings["project"]["dependencies"],
        *settings["project"]["optional-dependencies"].values(),
        settings["dependency-groups"]["dev"],
    ]
    pinned = [(pin.name, bound.version) for pin in map(Requirement, LINES) for bound in pin.specifier]

    for declared in (Requirement(line) for group in groups for line in group):
        versions = [version for name, version in pinned if name == canonicalize_name(declared.name)]
        assert versions, f"{declared} is not pinned: run `make lock`"
        assert all(version in declared.specifier for version in versions), f"{declared}: run `make lock`"
