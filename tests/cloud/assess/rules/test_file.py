import os
import subprocess
import sys

import pytest

from podcourier.cloud.assess.rules import Rules, RulesFile, parse_rules
from podcourier.errors import PodcourierError
from tests.support.programs import environment

TILL = "expect:\n  - {workload: till}\n"
BOTH = f"{TILL}  - {{workload: scale}}\n"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "rules.yaml").write_text(BOTH)
    return tmp_path / "rules.yaml"


def poll_at(file, *seconds):
    for now in seconds:
        file.poll(now)
    return file.rules


def test_a_swapped_symlink_is_noticed_though_size_and_time_are_the_same(path, tmp_path):
    other, link = tmp_path / "other.yaml", tmp_path / "link.yaml"
    other.write_text(BOTH.replace("till", "bill"))
    os.utime(other, ns=(0, path.stat().st_mtime_ns))
    link.symlink_to(path)
    file = RulesFile(link)
    link.unlink()
    file.poll(0)
    link.symlink_to(other)
    assert poll_at(file, 0.5, 1.5) == parse_rules(other.read_text())
    assert file.problem is None


def test_a_half_written_file_is_never_used(path):
    file = RulesFile(path)
    before = file.rules
    for text, seconds in [("", (0, 3)), (TILL, (4, 7)), ("ignore: [{}]\n", (8, 8.5)), (BOTH, (9, 20))]:
        path.write_text(text)
        assert poll_at(file, *seconds) is before
    path.write_text("")
    assert poll_at(file, 30, 35) == Rules()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text(f"{TILL}  - {{worklaod: a}}"), "rules.yaml, line 3"),
        (lambda path: path.write_text("#" * (2**20 + 1)), "limit of 1 MiB"),
        (lambda path: path.unlink(), "No such file"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "not a regular file"),
    ],
)
def test_a_bad_file_fails_until_it_is_mended_and_the_last_good_rules_stay(path, spoil, words, caplog):
    file = RulesFile(path)
    spoil(path)
    assert poll_at(file, 0, 1, 1000) == parse_rules(BOTH)
    assert words in file.problem
    assert caplog.text.count(words) == 1
    with pytest.raises(PodcourierError, match=words):
        RulesFile(path)

    path.unlink(missing_ok=True)
    path.write_text(BOTH)
    poll_at(file, 1001, 1002)
    assert file.problem is None


def test_a_file_of_exactly_the_limit_that_windows_saved_is_read(path):
    path.write_bytes(BOTH.replace("\n", "\r\n").ljust(2**19 - 1, "#").encode("utf-16"))
    assert path.stat().st_size == 2**20
    assert RulesFile(path).rules == parse_rules(BOTH)


def test_time_zones_are_known_on_a_system_that_has_none():
    code = "from podcourier.cloud.assess.rules import *; parse_rules('closed: [{time_zone: Europe/Oslo}]')"
    subprocess.run([sys.executable, "-c", code], env=environment() | {"PYTHONTZPATH": ""}, check=True)
