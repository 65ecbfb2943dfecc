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
from tests.support.programs import ROOT, SEARCH_PATH, find_program, wait_for_value, wait_until
from tests.support.samples.files import save
from tests.support.samples.sites import pod, rows

pytestmark = pytest.mark.timeout(900)

HOST_ADDRESS = "192.0.2.10"
SITES, SECURITY, TROUBLESHOOTING = (
    {title: blocks(text, "sh") for title, text in sections(page).items()}
    for page in ("guides/sites.md", "guides/security.md", "guides/troubleshooting.md")
)
INSTALL, FOR_IMAGE, CHECK_ON_THE_SERVER, CHECK_SYSTEMD, CHECK_COMPOSE = SITES["Install a box"]
INSTALL_BROKER = SITES["Set up the server"][0].splitlines()[-1]
# The tests' Python may be in root's home, so the user keeps the right to read, and only to read, any file.
RUNUSER = """#!/bin/sh
user=$2 && shift 3
exec setpriv --reuid=$user --regid=$user --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search "$@"
"""


class Machine:
    def __init__(self, host):
        self.host, self.home = host, host.folder / "home"
        self.fleet = self.home / "fleet"
        programs, work, plugins = (host.folder / name for name in ("bin", "work", "client/cli-plugins"))
        for folder in (self.home, programs, work, plugins):
            folder.mkdir()
        (plugins / "docker-compose").symlink_to(find_program("docker-compose"))
        shutil.copy(Path(__file__).with_name("systemctl.sh"), programs / "systemctl")
        (programs / "runuser").write_text(RUNUSER)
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
        host.run("mount", "--bind", self.home, "/srv")
        (self.home / "fleet.db").symlink_to("/var/lib/podcourier-cloud/podcourier.db")
        for path in shutil.copytree(ROOT / "deploy/systemd", self.home / "deploy/systemd").iterdir():
            path.write_text(path.read_text().replace("/opt/podcourier/bin", "/usr/local/bin"))
        self._variables = {"HOME": self.home, "PATH": f"/usr/local/bin:{SEARCH_PATH}"}

    def _command(self, script):
        return ["sh", "-ec", script.replace("mqtt.example.com", HOST_ADDRESS)]

    def run(self, script, folder="", **settings):
        return self.host.run(*self._command(script), cwd=self.home / folder, env=self._variables, **settings)

    def wait_for_log(self, unit, text):
        wait_until(lambda: text in (self.host.folder / f"log/{unit}.unit").read_text(), 120, text)

    def new_box(self):
        """Remove all that an agent left on this machine."""
        self.run(
            "systemctl stop podcourier-edge; "
            "[ ! -f /etc/podcourier/compose.yaml ] || docker compose -f /etc/podcourier/compose.yaml down -v -t 0; "
            "rm -rf /etc/podcourier /var/lib/podcourier /var/log/podcourier-edge.unit; "
            "find /etc/systemd/system -name 'podcourier-edge*' -prune -exec rm -r {} +"
        )

    def boot(self, host_name):
        """Start the agent's enabled units."""
        units = "$(ls /etc/systemd/system/multi-user.target.wants | grep podcourier-edge)"
        self.run(f"echo {host_name} >/proc/sys/kernel/hostname")
        return self.run(f"for unit in {units}; do systemctl restart ${{unit%.service}}; done", check=False)

    def invite(self, script):
        """The folder of the invitation that the script writes."""
        return Path(self.run(script).stdout.splitlines()[-1]).parent.relative_to("/srv")

    def rows(self, query):
        database = read_store(str(self.host.folder / "lib/podcourier-cloud/podcourier.db"))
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
    """With the broker, the cloud and the signer running, three sites enrolled, and one container."""
    find_program(DEBIAN_MOSQUITTO)
    with DockerHost() as host:
        machine = Machine(host)
        machine.run(*SITES["Set up the server"])
        machine.run(SITES["Run the cloud"][0])
        host.cli("run", "--detach", "--name", "till", IMAGE)
        images.podcourier_image(host)
        machine.wait_for_log("podcourier-cloud", "listening")
        machine.run(*SITES["Run the signer"])
        machine.run(SITES["Enroll"][0])
        machine.wait_for_log("podcourier-signer", "The signer is ready")
        yield machine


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
        machine.run(INSTALL_BROKER)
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
    machine.run(INSTALL, "rootless")
    machine.wait_for_pod("shop-1")
    machine.run("systemctl stop podcourier-edge")
    wait_for_value(lambda: machine.rows("SELECT state FROM nodes WHERE node = 'shop-1'"), [("offline",)])


def test_a_systemd_site_is_installed_checked_and_renewed(machine):
    machine.run(INSTALL, "fleet/sites/shop-1")
    unit = machine.run(
        f"{find_program('systemd-analyze')} verify /etc/systemd/system/podcourier-edge.service"
    )
    assert "podcourier" not in unit.stderr
    machine.run("grep -x CapabilityBoundingSet= /etc/systemd/system/podcourier-edge.service")
    machine.wait_for_pod("shop-1")
    assert verdicts(machine.run(CHECK_SYSTEMD)) == {"ok"}

    old = machine.run("cat /etc/podcourier/site.crt").stdout
    machine.run(SITES["Enroll"][1])
    machine.run(INSTALL, "fleet/sites/shop-1")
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
    machine.run(*SECURITY["Passwords and proxies"])
    assert (machine.home / "users").read_text().startswith("shop-1:$")


def test_a_compose_site_reports_as_the_images_user_until_it_is_retired(machine):
    def log():
        return machine.run("docker logs podcourier-edge-edge-1 2>&1").stdout

    machine.run(INSTALL.replace("systemd", "compose"), "fleet/sites/shop-2")
    machine.wait_for_pod("shop-2")
    assert verdicts(machine.run(CHECK_COMPOSE)) == {"ok"}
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


def test_an_image_joins_only_on_its_copy_which_is_then_stolen_and_replaced(machine):
    machine.new_box()
    machine.boot("builder")
    folder = machine.invite(*SITES["Invite the boxes"])
    assert machine.run(FOR_IMAGE.replace("--for-image", "--for-imag"), folder, check=False).returncode == 2
    machine.run(FOR_IMAGE, folder)
    verify = f"{find_program('systemd-analyze')} verify /etc/systemd/system/podcourier-edge.service"
    assert "podcourier" not in machine.run(verify).stderr
    assert "Give it its own" in machine.boot("builder").stdout
    machine.run("[ ! -e /var/log/podcourier-edge.unit ]")

    machine.boot("shop-17")
    machine.wait_for_pod("shop-17")
    wait_for_value(lambda: machine.run(CHECK_ON_THE_SERVER).stdout.count("shop-17"), 2)
    assert verdicts(machine.run(CHECK_SYSTEMD)) == {"ok"}
    assert "an agent has run here" in machine.run(FOR_IMAGE, folder, check=False).stderr

    replacement = machine.invite(SITES["Replace a stolen box"][0].replace(" ID", f" {folder.name}"))
    machine.wait_for_log("podcourier-edge", "revoked")
    machine.new_box()
    machine.boot("spare")
    machine.run(INSTALL, replacement)
    machine.wait_for_log("podcourier-edge", "joined as shop-17")
    machine.run(INSTALL_BROKER)
    machine.host.cli("run", "--detach", "--name", "scale", IMAGE)
    wait_for_value(lambda: machine.rows("SELECT node FROM pods WHERE name = 'scale'"), [("shop-17",)], 120)
    assert machine.rows("SELECT node FROM nodes WHERE labels LIKE '%north%'") == [("shop-17",)]


def test_a_compose_image_joins_under_its_hosts_name_and_keeps_it_in_a_new_container(machine):
    machine.new_box()
    machine.boot("builder")
    folder = machine.invite(*SITES["Invite the boxes"])
    machine.run(FOR_IMAGE.replace("systemd", "compose"), folder)
    verify = f"{find_program('systemd-analyze')} verify /etc/systemd/system/podcourier-edge-setup.service"
    assert "podcourier" not in machine.run(verify).stderr
    assert "Give it its own" in machine.boot("builder").stdout
    assert "podcourier-edge" not in machine.host.cli("ps", "--all")

    machine.boot("shop-18")
    machine.wait_for_pod("shop-18")
    machine.run("flock /run/podcourier-edge-setup.running true")
    machine.run("[ ! -L /etc/systemd/system/multi-user.target.wants/podcourier-edge-setup.service ]")

    machine.boot("renamed")
    machine.host.cli("tag", "podcourier:local", "podcourier:next")
    machine.run("podcourier enroll --out /srv/fleet --image podcourier:next")
    machine.run(*SITES["Renew"])
    machine.run(INSTALL.replace("systemd", "compose"), folder)
    upgraded = "SELECT node FROM containers WHERE image LIKE '%podcourier:next'"
    wait_for_value(lambda: machine.rows(upgraded), [("shop-18",)], 120)
    assert verdicts(machine.run(CHECK_COMPOSE)) == {"ok"}
    assert machine.run("grep -c 'shop-18 joined' /var/log/podcourier-signer.unit").stdout == "1\n"
