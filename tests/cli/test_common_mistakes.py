"""What a new user gets wrong around folders and paths."""

import socket

import pytest

from tests.support.programs import podcourier

BROKER = "mqtts://localhost:8883"


@pytest.fixture
def enrolled(run, tmp_path):
    assert run("enroll", "shop-1", "--out", tmp_path / "fleet", "--broker", BROKER).code == 0
    return tmp_path / "fleet"


@pytest.mark.parametrize("out", ["fleet", "sites", "sites/shop-2"])
def test_enroll_makes_no_second_fleet_inside_the_first(run, enrolled, monkeypatch, out):
    monkeypatch.chdir(enrolled)
    before = set(enrolled.rglob("*"))
    outcome = run("enroll", "shop-2", "--out", out)
    assert outcome.code == 1
    assert f"inside the fleet {enrolled}." in outcome.err
    assert set(enrolled.rglob("*")) == before
    assert run("enroll", "shop-2", "--out", ".").code == 0


@pytest.mark.parametrize("url", ["broker:8883", "mqqts://broker", "mqtt://broker"])
def test_enroll_advises_only_a_broker_url_that_it_takes(run, tmp_path, url):
    outcome = run("enroll", "--out", tmp_path, "--broker", url)
    assert outcome.code == 2
    assert outcome.err.endswith("Write --broker like mqtts://HOST:8883.\n")


# Each command has a second mistake, which ends it before it connects to the default broker.
@pytest.mark.parametrize(
    ("folder", "file", "command"),
    [
        ("sites/shop-1", "edge.env", "edge --node=?"),
        ("sites/shop-1", "edge.env", "doctor --node=?"),
        ("cloud", "cloud.env", "cloud --group=?"),
    ],
)
def test_an_env_file_that_was_not_loaded_is_pointed_out(enrolled, folder, file, command):
    def log(*flags):
        done = podcourier(*command.split(), *flags, cwd=enrolled / folder, check=False)
        assert done.returncode == 2, done.stderr
        return done.stderr

    assert f"set -a && . ./{file}" in log()
    assert file not in log("--broker", BROKER)


def test_a_new_prefix_reaches_the_sites_that_were_not_named(run, enrolled):
    assert "shop-1" not in run("enroll", "shop-2", "--out", enrolled).out
    assert "shop-1" in run("enroll", "shop-3", "--out", enrolled, "--topic-prefix", "acme").out
    assert "acme" in (enrolled / "sites/shop-1/edge.env").read_text()


def test_enroll_says_when_it_makes_a_new_fleet(run, enrolled):
    assert "new fleet" not in run("enroll", "shop-2", "--out", enrolled).err
    assert "new fleet" in run("enroll", "shop-2", "--out", enrolled.with_name("fleat")).err


def test_a_socket_given_as_a_file_is_told_how_to_name_it(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as runtime:
        runtime.bind("docker.sock")
        assert "docker:PATH" in run("scan", "./docker.sock").err


def test_a_missing_credential_is_named_with_the_folder_that_was_searched(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert str(tmp_path / "ca.crt") in run("tap", "--broker", BROKER, "--ca-file", "ca.crt").err
