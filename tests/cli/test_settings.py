"""Flags and their variables. A command's context is made and never run, so nothing is opened."""

import json

import click
import pytest

from podcourier.cli.main import COMMANDS
from podcourier.cli.options.values import ADDRESS, DURATION, SIZE
from tests.cli.commands import command_named, flags_of, parsed
from tests.support.network.ports import free_port
from tests.support.programs import podcourier
from tests.support.samples.sites import pod

NEEDED = {
    "get": ["pods"],
    "availability": ["--since=2026-01-01"],
    "rollout": ["status", "till", "--image=till:2"],
    "sql": ["SELECT 1"],
    "logs": ["till", "--node=shop-1"],
    "lookup": ["uid"],
    "forget": ["shop-1"],
    "enroll": ["--out=a"],
    "invite": ["--out=a"],
    "signer": ["--out=a"],
}
# These set up neither a connection nor a long-running process.
NO_VARIABLE = {
    "doctor": {"--send-test"},
    "get": {"--since"},
    "logs": {"--node", "--container", "--namespace"},
    "label": {"--file"},
    "invite": {"--label", "--uses", "--valid-for", "--replace", "--list", "--revoke", "--output"},
    "signer": {"--broker"},  # The fleet's folder names the broker, and a stray variable must not change that.
    "silence": {"--node", "--workload", "--for", "--reason", "--planned", "--list", "--end"},
    "availability": {"--since", "--until", "--by"},
    "rollout": {"--image", "--for", "--min", "--timeout"},
}
SAMPLES = {"duration": "7s", "size": "7KB", "time": "2026-03-01T14:30Z", "host:port": "[::1]:7"}


def sample(flag):
    """A value that is not the default."""
    if isinstance(flag.type, click.Choice):
        return next(choice for choice in flag.type.choices if choice != flag.default)
    return SAMPLES.get(flag.type.name, "7")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_is_also_a_variable(name, monkeypatch):
    for flag in flags_of(command_named(name)):
        (long,) = (spelling for spelling in flag.opts if spelling.startswith("--"))
        if long == "--node-selector" or long in NO_VARIABLE.get(name, ()):
            assert flag.envvar is None
            continue
        needed = [] if flag.required else NEEDED.get(name, [])
        by_flag = parsed(name, *needed, long if flag.is_flag else f"{long}={sample(flag)}")
        with monkeypatch.context() as patched:
            variable = "PODCOURIER_" + long[2:].upper().replace("-", "_")
            patched.setenv(variable, "true" if flag.is_flag else sample(flag))
            assert parsed(name, *needed) == by_flag, variable
        assert by_flag != parsed(name, *NEEDED.get(name, [])), long


def test_a_flag_wins_and_an_empty_variable_is_unset(monkeypatch):
    monkeypatch.setenv("PODCOURIER_HEARTBEAT", "1m")
    monkeypatch.setenv("PODCOURIER_TIMEOUT", "")
    monkeypatch.setenv("PODCOURIER_ONCE", "off")
    settings = parsed("edge", "--heartbeat", "2m")
    assert (settings["heartbeat"], settings["timeout"], settings["once"]) == (120, 30, False)


def test_variables_from_a_file_that_windows_saved_read_as_clean_ones(monkeypatch):
    clean = parsed("edge", "--node=shop-1", "--encoding=json", "--source=docker", "--source=file:my pods")
    variables = {"NODE": "shop-1", "ENCODING": "JSON ", "SOURCE": "docker file:my pods", "USERNAME": ""}
    for name, value in variables.items():
        monkeypatch.setenv(f"PODCOURIER_{name}", f"{value}\r")
    assert parsed("edge") == clean


def test_a_wrong_variable_is_named(run, monkeypatch):
    monkeypatch.setenv("PODCOURIER_OUTPUT", "xml")
    outcome = run("get", "pods")
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert "Invalid value for PODCOURIER_OUTPUT: 'xml'" in outcome.err


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (
            DURATION,
            {"500ms": 0.5, "30": 30, ".5": 0.5, "30 s": 30, "10M": 600, "1h30m": 5400, "1.5d": 129_600},
        ),
        (SIZE, {"512": 512, "1b": 1, "128KB": 131_072, "128 KiB": 131_072, "0.5mi": 524_288, "1G": 2**30}),
        (ADDRESS, {"8080": ("127.0.0.1", 8080), "[::1]:80": ("::1", 80), "localhost:0": ("localhost", 0)}),
    ],
)
def test_durations_sizes_and_addresses_read_as_people_write_them(kind, values):
    assert {text: kind(text) for text in values} == values


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (
            DURATION,
            ["", "0", "-1s", "s", "1.2.3", "1 2", "1h30", "1,5s", "5 mins", "inf", "1e3", "99999999w"],
        ),
        (SIZE, ["0", "0.5", "64MBit", "1 000", "10s", "9999GB"]),
        (ADDRESS, ["", "localhost", "host:65536", "http://host:80"]),
    ],
)
def test_what_could_be_misread_is_refused_with_an_example(kind, texts):
    for text in texts:
        with pytest.raises(click.BadParameter, match="Write it like"):
            kind(text)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("scan file:pods.json", 0),
        ("scan file:missing.json", 1),
        ("scan file:pods.json --no-such-flag", 2),
        ("no-such-command", 2),
    ],
)
def test_the_exit_code_tells_a_failure_from_a_mistake(run, tmp_path, monkeypatch, arguments, code):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pods.json").write_text(json.dumps(pod("web")))
    outcome = run(*arguments.split())
    assert outcome.code == code
    assert bool(outcome.out) == (code == 0)


def test_an_edge_set_up_by_variables_alone_logs_only_json_and_exits_75_when_undelivered(tmp_path):
    (tmp_path / "pods.json").write_text(json.dumps(pod("web")))
    settings = {
        "NODE": "shop-1",
        "SOURCE": f"file:{tmp_path}/pods.json",
        "BROKER": f"mqtt://127.0.0.1:{free_port()}",
        "STATE_DIR": tmp_path / "state",
        "ONCE": "1",
        "TIMEOUT": "500ms",
        "LOG_FORMAT": "json",
    }
    done = podcourier("edge", env={f"PODCOURIER_{name}": settings[name] for name in settings}, check=False)
    assert (done.returncode, done.stdout) == (75, "")
    events = [json.loads(line) for line in done.stderr.splitlines()]
    assert {tuple(event) for event in events} == {("time", "level", "logger", "message")}
    assert events[-1]["level"] == "error"
