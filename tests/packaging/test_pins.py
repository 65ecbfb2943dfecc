import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.programs import ROOT

LINES = (ROOT / "requirements.txt").read_text().splitlines()
PINS = [Requirement(line) for line in LINES if not line.startswith("#")]


def declared():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [
        settings["project"]["dependencies"],
        *settings["project"]["optional-dependencies"].values(),
        settings["dependency-groups"]["dev"],
    ]
    return [Requirement(line) for group in groups for line in group]


def applies_here(requirement, extras=()):
    marker = requirement.marker
    return not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))


def with_dependencies(requirements):
    found, waiting = set(), list(requirements)
    while waiting:
        if (requirement := waiting.pop()) not in found:
            found.add(requirement)
            needs = map(Requirement, metadata.requires(requirement.name) or [])
            waiting += [need for need in needs if applies_here(need, requirement.extras)]
    return found


def test_each_line_is_one_exact_version_that_pip_takes_as_a_constraint():
    assert PINS
    for pin in PINS:
        assert [bound.operator for bound in pin.specifier] == ["=="], pin
        assert not pin.url and not pin.extras, pin


def test_the_pins_are_what_pyproject_needs_and_no_more():
    needed = with_dependencies(declared())
    pinned = {pin.name: bound.version for pin in PINS if applies_here(pin) for bound in pin.specifier}

    assert set(pinned) == {canonicalize_name(need.name) for need in needed}, "run `make lock`"
    unmet = [need for need in needed if pinned[canonicalize_name(need.name)] not in need.specifier]
    assert unmet == [], "run `make lock`"
