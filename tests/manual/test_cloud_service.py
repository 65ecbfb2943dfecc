"""The cloud's systemd unit, installed by the commands of docs/guides/sites.md.

A temporary folder takes the place of /, the test's user that of `podcourier`, and the test that of systemd.
"""

import getpass
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.enroll.fleets import EnrolledFleet, read_variables
from tests.support.manual import blocks, sections
from tests.support.network.ports import free_port
from tests.support.programs import ROOT, Process, environment, find_program, podcourier
from tests.support.samples.files import save
from tests.support.samples.sites import pod

INSTALL, CHECK = blocks(sections("guides/sites.md")["Run the cloud"], "sh")
PROGRAMS = Path(sys.executable).parent


class Server:
    def __init__(self, root):
        self.root, self.fleet = root, EnrolledFleet(root / "fleet", "shop-1")
        self.unit = root / "etc/systemd/system/podcourier-cloud.service"
        self.unit.parent.mkdir(parents=True)
        (root / "deploy").symlink_to(ROOT / "deploy")
        self.run(re.sub("(?m)^(useradd|systemctl) .*", "", INSTALL))
        for path in (self.unit, root / "etc/podcourier-cloud/local.env"):
            path.write_text(self._relocated(path.read_text()).replace(":8080", f":{free_port()}"))

    def _relocated(self, text):
        text = re.sub("/etc/|/var/lib/", lambda folder: f"{self.root}{folder[0]}", text)
        return text.replace("/srv/", f"{self.root}/").replace("/opt/podcourier/bin", str(PROGRAMS))

    def run(self, script):
        script = self._relocated(script).replace("runuser -u podcourier -- ", "")
        command = ["sh", "-ec", script.replace("-o podcourier", f"-o {getpass.getuser()}")]
        variables = environment()
        variables["PATH"] = f"{PROGRAMS}:{variables['PATH']}"
        return subprocess.check_output(command, cwd=self.root, env=variables, text=True)

    def settings(self, name):
        return re.findall(rf"^{name}=(.*)", self.unit.read_text(), re.MULTILINE)

    @property
    def variables(self):
        files = self.settings("EnvironmentFile")
        return {name: value for path in files for name, value in read_variables(Path(path)).items()}

    def start_service(self):
        [command], [folder] = self.settings("ExecStart"), self.settings("WorkingDirectory")
        return Process(shlex.split(command), self.root / "cloud.log", env=self.variables, cwd=folder)


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


def test_systemd_accepts_the_unit(server):
    command = [find_program("systemd-analyze"), "verify", server.unit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert server.unit.name not in done.stderr  # A misspelt setting is only a warning.


def test_the_unit_starts_a_cloud_that_stores_a_sites_pod(server, cleanup, tmp_path):
    [state_directory] = server.settings("StateDirectory")
    store = Path(server.variables["PODCOURIER_DB"])
    assert store.parent == tmp_path / "var/lib" / state_directory  # The only folder that it may write.
    store.parent.mkdir(parents=True)
    cleanup.callback(server.fleet.start().stop)
    cloud = server.start_service()
    cleanup.callback(cloud.kill)
    cloud.wait_for_log("listening")

    save(tmp_path / "pods.json", [pod("till")])
    flags = [f"--source=file:{tmp_path / 'pods.json'}", f"--state-dir={tmp_path / 'state'}", "--once"]
    podcourier("edge", *flags, **server.fleet.run_settings("shop-1"))

    stored = podcourier("sql", "SELECT node, name FROM pods", "--no-headers", "--db", store)
    assert stored.stdout.split() == ["shop-1", "till"]
    assert {line.split()[0] for line in server.run(CHECK).splitlines()} == {"ok"}
    assert cloud.stop() == 0
