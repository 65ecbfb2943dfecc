import csv
import io
import json
import re
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from podcourier.cli.output.formats import print_csv, print_json, print_yaml
from podcourier.cli.output.tables import age, print_table
from podcourier.text.row_text import json_text
from tests.support.programs import PODCOURIER, environment, podcourier

HOSTILE = "a\x1b[2J\r\nb\x9b31m\u202e"


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        *((-5, "0s"), (119, "119s"), (120, "2m"), (330, "5m30s"), (600, "10m"), (179 * 60, "179m")),
        *((3 * 3600 + 60, "3h1m"), (47 * 3600, "47h"), (76 * 3600, "3d4h"), (400 * 86400, "400d")),
        *((731 * 86400, "2y1d"), (3000 * 86400, "8y")),
    ],
)
def test_ages_read_as_in_kubectl(seconds, text):
    assert age(seconds) == text


def test_a_table_aligns_by_what_the_terminal_shows(capsys):
    print_table(["NAME", "READY"], [["東京店", True], ["a", None]])
    assert capsys.readouterr().out == "NAME     READY\n東京店   true\na        <none>\n"


@pytest.mark.parametrize(
    "write",
    [
        lambda: print_table(["A"], [[HOSTILE]]),
        lambda: print_csv(["A"], [[HOSTILE]]),
        lambda: print_json([{"a": HOSTILE}]),
        lambda: print_yaml([{"a": HOSTILE}]),
    ],
)
def test_no_format_lets_a_site_drive_the_terminal(write, capsys):
    write()
    assert all(line.isprintable() for line in capsys.readouterr().out.split("\n"))


@given(st.text())
def test_json_keeps_any_text(text):
    assert json.loads(json_text([text])) == [text]


def test_yaml_keeps_text_that_looks_like_something_else(capsys):
    rows = [{"a": "no", "b": "1e3", "c": HOSTILE}, {"a": "2026-01-01", "b": {"x": None}, "c": True}]
    print_yaml(rows)
    assert yaml.safe_load(capsys.readouterr().out) == rows


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_csv_cell_is_a_formula(delimiter, capsys):
    formulas = [
        "=1+1",
        "+1",
        "-1",
        "@SUM(A1)",
        " =1",
        "\t=1",
        "\r=1",
        "a;=1",
        'a;"=1',
        "a\n=1",
        "\uff1d1",
        '"=1',
    ]
    print_csv(["=header"], [[formula] for formula in formulas])
    cells = [
        cell for row in csv.reader(io.StringIO(capsys.readouterr().out), delimiter=delimiter) for cell in row
    ]
    assert len(cells) > len(formulas)
    assert not [cell for cell in cells if re.match("\\s*[-=+@\uff1d]", cell)]


def test_csv_leaves_numbers_and_plain_text_alone(capsys):
    print_csv([], [[-1.5, "pos-0", None, False, {"a": 1}]])
    assert capsys.readouterr().out == '-1.5,pos-0,,false,"{""a"":1}"\n'


def test_a_pipe_gets_utf_8_whatever_the_locale(sqlite_database):
    query = "SELECT char(26481) AS name"
    done = podcourier(
        "sql", query, "--db", sqlite_database, "-o", "json", env={"PYTHONIOENCODING": "latin-1"}
    )
    assert json.loads(done.stdout) == [{"name": "東"}]


def test_a_full_disk_under_the_output_gets_one_line(sqlite_database):
    with open("/dev/full", "w") as full:
        command = [*PODCOURIER, "sql", "SELECT 1", "--db", str(sqlite_database)]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=environment())
    assert done.returncode == 1
    assert done.stderr == "podcourier: Cannot write the output: No space left on device. Free some space.\n"
