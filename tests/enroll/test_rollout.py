"""The commands of docs/guides/sites.md, security.md and troubleshooting.md, as they are written.

They run as root on a lab host, which has its own /etc, /var/lib and network.
"""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

from podcourier.cloud.store.database import read_store
from tests.enroll.fleets import DEBIAN_MOSQUITTO
from tests.support import images
from tests.support.hosts import IMAGE, DockerHost
from tests.support.manual import DOCS, blocks, sections
from tests.support.programs import SEARCH_PATH, find_program, wait_for_value, wait_until
from tests.support.samples.files import save
from tests.support.samples.sites import pod, rows

pytestmark = pytest.mark.timeout(900)

HOST_ADDRESS = "192.0.2.10"
SITES, SECURITY, TROUBLESHOOTING = (
    {title: blocks(text, "sh") for title, text in sections(page).items()}
    for page in ("guides/sites.md", "guides/security.md", "guides/troubleshooting.md")
)


class Machine:
    def __init__(self, host):
        self.host, self.home = host, host.folder / "home"
        self.fleet = self.home / "fleet"
        programs, work, plugins = (host.folder / name for name in ("bin", "work", "client/cli-plugins"))
        for folder in (self.home, programs, work, plugins):
            folder.mkdir()
        (plugins / "docker-compose").symlink_to(find_program("docker-compose"))
        shutil.copy(Path(__file__).with_name("systemctl.sh"), programs / "systemctl")
        (programs / "sudo").write_text('#!/bin/sh\nexec "$@"\n')
        (programs / "podcourier").write_text(
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m podcourier "$@"\n'
        )
        for program in programs.iterdir():
            program.chmod(0o755)
        layers = f"lowerdir=/usr/local/bin,upperdir={programs},workdir={work}"
        host.run("mount", "-t", "overlay", "-o", layers, "overlay", "/usr/local/bin")
        host.run(
            "install", "-d", "-o", "mosquitto", "/run/mosquitto", "/var/log/mosquitto", "/var/lib/mosquitto"
        )
        self._variables = {"HOME": self.home, "PATH": f"/usr/local/bin:{SEARCH_PATH}"}

    def _command(self, script):
        return ["sh", "-ec", script.replace("mqtt.example.com", HOST_ADDRESS)]

    def run(self, script, folder="", **settings):
        return self.host.run(*self._command(script), cwd=self.home / folder, env=self._variables, **settings)

    def start(self, script):
        return self.host.start(self._command(script), self.home / "log", cwd=self.home, env=self._variables)

    def rows(self, query):
        database = read_store(str(self.home / "fleet.db"))
        try:
            return rows(database, query)
        finally:
            database.close()

    def wait_for_pod(self, node):
        query = f"SELECT status FROM pods WHERE node = '{node}' AND name = 'till' AND NOT stale"
        wait_for_value(lambda: self.rows(query), [("Running",)], 120)


def verdicts(printed):
    return {line.split()[0] for line in printed.stdout.splitlines()}


@pytest.fixture(scope="module")
def machine():
    """With the broker and the cloud running, and one container."""
    find_program(DEBIAN_MOSQUITTO)
    with DockerHost() as host:
        machine = Machine(host)
        machine.run(*SITES["Enroll"])
        machine.run(*SITES["Start the broker"])
        machine.cloud = machine.start(*SITES["Start the cloud"])
        host.cli("run", "--detach", "--name", "till", IMAGE)
        machine.cloud.wait_for_log("listening")
        yield machine
        machine.cloud.kill()


def test_the_broker_runs_as_its_own_user_with_a_private_key(machine):
    owners = machine.run("stat -c '%U %a' /etc/mosquitto/podcourier/broker.key").stdout
    assert owners == "mosquitto 600\n"
    user = machine.run(
        "grep Uid /proc/$(cat /run/mosquitto/mosquitto.pid)/status; id -u mosquitto"
    ).stdout.split()
    assert set(user[1:]) == {user[-1]}


def test_the_broker_gets_more_open_files_and_its_folder_is_added_to_its_apparmor_profile(machine):
    machine.run(
        "mkdir -p /etc/apparmor.d; echo 'include if exists <local/mosquitto>' >/etc/apparmor.d/mosquitto"
    )
    for _ in range(2):
        machine.run(*SITES["Start the broker"])
    assert machine.run("grep . /etc/apparmor.d/local/mosquitto").stdout == "/etc/mosquitto/podcourier/* r,\n"
    unit = machine.run(
        f"SYSTEMD_LOG_LEVEL=debug {find_program('systemd-analyze')} verify mosquitto.service", check=False
    )
    assert "LimitNOFILE: 131072" in unit.stdout


def test_a_systemd_site_reads_a_rootless_socket_that_its_settings_name(machine):
    machine.run(
        "install -d -m 700 -o 1000 /run/user/1000; ln -s /run/docker.sock /run/user/1000/docker.sock; "
        "cp -r fleet/sites/shop-1 rootless; "
        "echo PODCOURIER_SOURCE=docker:/run/user/1000/docker.sock >>rootless/local.env"
    )
    machine.run(SITES["A systemd site"][0], "rootless")
    machine.wait_for_pod("shop-1")
    machine.run("systemctl stop podcourier-edge")
    wait_for_value(lambda: machine.rows("SELECT state FROM nodes WHERE node = 'shop-1'"), [("offline",)])


def test_a_systemd_site_is_installed_checked_and_renewed(machine):
    install, check = SITES["A systemd site"]
    machine.run(install, "fleet/sites/shop-1")
    unit = machine.run(
        f"{find_program('systemd-analyze')} verify /etc/systemd/system/podcourier-edge.service"
    )
    assert "podcourier" not in unit.stderr
    machine.run("grep -x CapabilityBoundingSet= /etc/systemd/system/podcourier-edge.service")
    machine.wait_for_pod("shop-1")
    assert verdicts(machine.run(check)) == {"ok"}

    old = machine.run("cat /etc/podcourier/site.crt").stdout
    machine.run(*SITES["Renew"])
    machine.run(install, "fleet/sites/shop-1")
    assert machine.run("cat /etc/podcourier/site.crt").stdout != old
    machine.wait_for_pod("shop-1")
    machine.run("systemctl stop podcourier-edge")


def test_the_commands_of_the_other_pages(machine):
    at_a_site, in_the_cloud = blocks((DOCS / "guides/troubleshooting.md").read_text(), "sh")[:2]
    save(machine.fleet / "sites/shop-3/pods.json", [pod("web")])
    assert verdicts(machine.run(at_a_site, "fleet/sites/shop-3")) == {"ok"}
    assert verdicts(machine.run(in_the_cloud, "fleet/cloud")) == {"ok"}
    assert "enrolled" in machine.run(*TROUBLESHOOTING["A node looks wrong"]).stdout
    assert '"node":"shop-' in machine.run(*SECURITY["Who may do what"]).stdout
    machine.run(*SECURITY["Passwords and WebSockets"])
    assert (machine.home / "users").read_text().startswith("shop-1:$")


def test_a_compose_site_reports_as_the_images_user_until_it_is_retired(machine):
    def log():
        return machine.run("docker logs podcourier-edge-edge-1 2>&1").stdout

    images.podcourier_image(machine.host)
    install, check = SITES["A Compose site"]
    machine.run(install, "fleet/sites/shop-2")
    machine.wait_for_pod("shop-2")
    assert verdicts(machine.run(check)) == {"ok"}
    assert machine.run("docker exec podcourier-edge-edge-1 id -u").stdout == "65532\n"
    assert machine.run("stat -c '%u %a' /etc/podcourier/site.key").stdout == "65532 600\n"

    # A socket that is made after the container has started, as on an upgrade of Docker, must show in it.
    machine.run(
        "touch /run/later.sock; docker exec podcourier-edge-edge-1 python -c 'open(\"/run/host/later.sock\")'"
    )

    [retire] = SITES["Retire a site"]
    machine.run(retire)
    wait_until(lambda: "site.crt is revoked" in log(), 120)
    machine.run(retire.splitlines()[0])
    assert machine.rows("SELECT node FROM nodes ORDER BY 1") == [("shop-1",), ("shop-3",)]
