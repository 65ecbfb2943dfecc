"""The real edge and the real cloud, over each kind of link."""

import json
import re
import shutil
import signal
import subprocess

import pytest

from tests.enroll.fleets import DAY, DEBIAN_MOSQUITTO
from tests.support.programs import find_program, podcourier, wait_for_value
from tests.support.samples.files import save
from tests.support.samples.sites import pod, rows

PASSWORD = "correct horse bättery"
HISTORY = "SELECT status FROM history ORDER BY id"
STATES = "SELECT node, state FROM nodes"


def use_passwords(fleet, tmp_path):
    users = tmp_path / "users"
    users.write_text(f"shop-1:{PASSWORD}\ncloud:{PASSWORD}\n")
    subprocess.run([find_program("mosquitto_passwd"), "-U", users], check=True, capture_output=True)
    (tmp_path / "password").write_text(PASSWORD + "\r\n", encoding="utf-8-sig")
    fleet.configure("require_certificate true\nuse_identity_as_username true", f"password_file {users}")
    fleet.configure("crlfile", "# crlfile")
    acl = fleet.folder("broker") / "acl"
    acl.write_text(acl.read_text().replace("podcourier:cloud", "cloud"))


@pytest.mark.parametrize(
    ("scheme", "login"),
    [
        ("mqtts", "certificate"),
        ("mqtts", "password"),
        ("ws", "password"),
        ("wss", "password"),
        ("wss", "certificate"),
    ],
)
def test_pods_reach_the_store_and_the_feed(fleet, tmp_path, start, db, database, scheme, login):
    def flags(holder):
        trust = [] if scheme == "ws" else ["--ca-file", fleet.ca]
        identity = ["--cert-file", fleet.certificate(holder), "--key-file", fleet.key(holder)]
        password = ["--username", holder, "--password-file", tmp_path / "password"]
        url = fleet.url.replace("mqtts", scheme)
        credentials = password if login == "password" else identity
        return ["--broker", url, *trust, *credentials, "--log-level", "debug"]

    if login == "password":
        use_passwords(fleet, tmp_path)
    if scheme != "mqtts":
        fleet.use_websockets()
    if scheme == "ws":
        for setting in ("cafile", "certfile", "\nkeyfile"):
            fleet.configure(setting, f"\n# {setting.strip()}")
    fleet.start(DEBIAN_MOSQUITTO)
    cloud = start("cloud", "--db", db, *flags("cloud"))
    cloud.wait_for_log("listening")

    # As JSON, a report spans many TLS records and WebSocket reads.
    source = save(tmp_path / "pods.json", [pod(f"web-{number}") for number in range(400)])
    site = ["--node", "shop-1", "--source", source, "--state-dir", tmp_path / "state", "--encoding", "json"]
    edge = podcourier("edge", *site, "--once", "--timeout", "90s", *flags("shop-1"))
    assert rows(database, "SELECT node, count(*) FROM pods GROUP BY node") == [("shop-1", 400)]
    tap = start("tap", "--feed", "-o", "json", *flags("cloud")[:-2])
    wait_for_value(lambda: len(set(re.findall(r'/pods/shop-1/default/(web-\d+)"', tap.log))), 400)
    assert "warning" not in cloud.log
    for secret in ("horse", fleet.key("shop-1").read_text().splitlines()[1], "PRIVATE KEY"):
        assert secret not in cloud.log + edge.stderr + edge.stdout


def test_reports_that_the_acl_drops_are_explained_and_kept(fleet, tmp_path, start, db, database):
    start("cloud", "--db", db, **fleet.start().run_settings("cloud")).wait_for_log("listening")
    source = save(tmp_path / "pods.json", [pod("web")])
    flags = ["--source", source, "--state-dir", tmp_path / "state", "--heartbeat", "1s"]
    edge = start("edge", "--node", "shop-2", *flags, **fleet.run_settings("shop-1"))
    edge.wait_for_log("ACL lets this site write podcourier/v1/up/shop-2")
    assert rows(database, STATES) == []


def test_the_cloud_says_why_it_is_refused_and_takes_new_files(fleet, start, db):
    fleet.set_dates("cloud", -9 * DAY, -DAY)
    cloud = start("cloud", "--db", db, **fleet.start().run_settings("cloud"))
    cloud.wait_for_log("our certificate cloud.crt expired on")
    fleet.enroll(renew=True)
    cloud.wait_for_log("listening")


@pytest.mark.parametrize(("starts", "fault"), [(-9 * DAY, "expired on"), (DAY, "is not yet valid")])
def test_f14_a_certificate_goes_out_of_date_while_the_node_is_offline(
    fleet, tmp_path, start, db, database, starts, fault
):
    def waiting():
        status = podcourier("status", "--state-dir", tmp_path / "state", "-o", "json")
        return json.loads(status.stdout)["backlog"]

    start("cloud", "--db", db, **fleet.start().run_settings("cloud"))
    pods = tmp_path / "pods.json"
    flags = ["--state-dir", tmp_path / "state", "--heartbeat", "1s", "--interval", "100ms"]
    edge = start("edge", "--source", save(pods, [pod("web")]), *flags, **fleet.run_settings("shop-1"))
    wait_for_value(lambda: rows(database, HISTORY), [("Running",)])
    wait_for_value(waiting, 0)

    fleet.stop()
    fleet.set_dates("shop-1", starts, starts + 5 * DAY)
    fleet.start()
    edge.wait_for_log(f"our certificate site.crt {fault}")
    save(pods, [pod("web", waiting="CrashLoopBackOff")])
    wait_for_value(waiting, 1)

    # Its own files are good again, but it must not take a broker whose certificate is not.
    fleet.stop()
    good = shutil.copy(fleet.certificate("broker"), tmp_path)
    fleet.set_dates("broker", starts, starts + 5 * DAY)
    fleet.start()
    shutil.copy(good, fleet.certificate("broker"))
    fleet.enroll("shop-1", renew=True)
    edge.wait_for_log("the broker's certificate " + fault.replace("expired on", "has expired"))
    assert rows(database, HISTORY) == [("Running",)]

    fleet.process.send_signal(signal.SIGHUP)
    wait_for_value(lambda: rows(database, HISTORY), [("Running",), ("CrashLoopBackOff",)])
    # The message has the date in it, so midnight makes it a new one.
    dates = re.findall(rf"site\.crt {fault}.*?clock says (\S+)", edge.log)
    assert edge.running and len(dates) == len(set(dates)) > 0
