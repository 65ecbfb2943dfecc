import codecs
import os
import socket
import sys

import pytest

from podcourier.cloud.web.endpoints import ENDPOINTS
from tests.support.programs import podcourier
from tests.support.web import Client

PRIVATE = ["/metrics", *(f"/api/v1/{name}" for name in (*ENDPOINTS, "cloud", "openapi.json", "none"))]
LAN_ADDRESS = "10.77.0.1"  # Only ever inside a network namespace.
ASK = f"""
import http.client, sys
cloud = http.client.HTTPConnection("{LAN_ADDRESS}", 8080)
cloud.request("GET", "/api/v1/fleet", headers=dict(Authorization="Bearer " + sys.argv[1]))
print(cloud.getresponse().status)
"""

pytestmark = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def test_with_a_token_only_the_page_and_the_health_checks_are_open(db, database, serve):
    client = serve(db, token="s3cret")

    for given in ("", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer s3crét"):
        assert {client.get(path, Authorization=given).status for path in PRIVATE} == {401}
    assert client.get("/api/v1/fleet", Authorization="Bearer s3cret", Host="pods.example").status == 200
    assert [client.get(path).status for path in ("/", "/static/app.js", "/healthz")] == [200] * 3
    assert client.get("/readyz").json == {"status": "failing", "broker": "failing", "store": "ok"}


def test_without_a_token_the_fleet_is_told_only_under_a_loopback_name(db, database, serve):
    client = serve(db)

    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:9", "[::1]:8080", "[::1]"):
        assert client.get("/api/v1/fleet", Host=host).status == 200
    for host in ("pods.example", "127.0.0.1.pods.example:80", "localhost.pods.example"):
        assert {client.get(path, Host=host).status for path in PRIVATE} == {403}
    assert client.get("/healthz", Host="cloud:8080").status == 200


def test_it_only_reads_and_serves_only_its_own_files_under_a_strict_policy(db, database, serve):
    client = serve(db)

    assert client.get("/api/v1/fleet", "POST").status == 405
    assert client.get("/static/../server.py").status in (403, 404)
    assert "default-src 'none'" in client.get("/").headers["Content-Security-Policy"]
    assert client.get("/api/v1/fleet").headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("given_in", ["file", "variable"])
def test_the_cloud_takes_its_token_from(given_in, db, mosquitto, start, tmp_path):
    client, token_file = Client(), tmp_path / "token"
    token_file.write_bytes(codecs.BOM_UTF8 + b"s3cret \r\n")
    flags = ["--http-token-file", token_file] if given_in == "file" else []
    variables = {} if flags else {"PODCOURIER_HTTP_TOKEN": "s3cret"}
    cloud = start(
        "cloud", "--broker", mosquitto.url, "--db", db, "--http", client.address, *flags, env=variables
    )
    client.wait_until_served()

    with socket.create_connection(("127.0.0.1", client.port)) as by_habit:
        by_habit.sendall(b"\x16\x03\x01 the start of TLS\r\n\r\n")
        assert b"400" in by_habit.recv(100)
    assert client.get("/metrics").status == 401
    assert client.get("/metrics", Authorization="Bearer s3cret").status == 200
    assert cloud.stop() == 0
    assert "s3cret" not in cloud.log


def test_a_replaced_token_file_counts_at_once_and_a_bad_one_admits_nobody(db, mosquitto, start, tmp_path):
    client, token_file, draft = Client(), tmp_path / "token", tmp_path / "draft"
    token_file.write_text("old\n")
    cloud = start(
        "cloud",
        "--broker",
        mosquitto.url,
        "--db",
        db,
        "--http",
        client.address,
        "--http-token-file",
        token_file,
    )
    client.wait_until_served()

    def admitted():
        given = {"": "", "empty": "Bearer ", "old": "Bearer old", "new": "Bearer new"}
        return [
            name for name in given if client.get("/api/v1/cloud", Authorization=given[name]).status != 401
        ]

    assert admitted() == ["old"]
    draft.write_text("new")
    draft.rename(token_file)
    assert admitted() == ["new"]
    for bad in (b"", b" \n", b"new old", b"\xff\x00"):
        token_file.write_bytes(bad)
        assert admitted() == []
    token_file.unlink()
    assert admitted() == []
    cloud.wait_for_log("refuses everyone")
    token_file.write_text("new")
    assert admitted() == ["new"]


def test_a_token_from_a_pipe_is_read_once(db, mosquitto, start, tmp_path):
    client, pipe = Client(), tmp_path / "pipe"
    os.mkfifo(pipe)
    start("cloud", "--broker", mosquitto.url, "--db", db, "--http", client.address, "--http-token-file", pipe)
    pipe.write_text("s3cret")
    client.wait_until_served()

    assert client.get("/api/v1/cloud", Authorization="Bearer s3cret").status == 200


def test_beyond_loopback_only_the_token_opens_the_fleet(db, tmp_path, namespace, start):
    command = ["cloud", "--db", db, "--http", f"{LAN_ADDRESS}:8080"]
    assert namespace.run("ip", "address", "add", f"{LAN_ADDRESS}/32", "dev", "lo").returncode == 0
    (tmp_path / "empty").write_text("\n")

    without = namespace.podcourier(*command)
    empty = namespace.podcourier(*command, "--http-token-file", tmp_path / "empty")
    start(*command, inside=namespace, env={"PODCOURIER_HTTP_TOKEN": "s3cret"}).wait_for_log("listening")
    answers = [namespace.run(sys.executable, "-c", ASK, token).stdout for token in ("guess", "s3cret")]

    assert (without.returncode, empty.returncode) == (2, 2)
    assert "needs a token" in without.stderr
    assert "must be one word" in empty.stderr
    assert answers == ["401\n", "200\n"]


def test_a_port_in_use_is_one_line_with_its_cure(db, mosquitto):
    taken = f"127.0.0.1:{mosquitto.port}"
    done = podcourier("cloud", "--broker", mosquitto.url, "--db", db, "--http", taken, check=False)

    assert done.returncode == 1
    assert done.stderr == (
        f"podcourier: Cannot serve http://{taken}: Address already in use. "
        "Stop the program that has the port, or choose another with --http.\n"
    )
