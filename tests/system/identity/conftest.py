"""One fleet for a module: Mosquitto with the generated ACL, the signer and the cloud."""

import signal
import zlib
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from podcourier.enroll.authority import read_authority
from podcourier.enroll.fleet import enroll
from podcourier.enroll.inviting import invite
from podcourier.enroll.settings import EnrollFlags
from tests.enroll.fleets import DAY, EnrolledFleet
from tests.support.programs import PODCOURIER, Process, wait_until
from tests.support.scripted import ScriptedSite, ask


class RunningFleet(EnrolledFleet):
    def __init__(self, folder):
        super().__init__(folder / "fleet")
        self.db = str(folder / "store.db")
        self.invite()
        self.start()
        self.signer = Process([*PODCOURIER, "signer", "--out", self.out], folder / "signer.log")
        self.cloud = Process(
            [*PODCOURIER, "cloud", "--db", self.db], folder / "cloud.log", **self.run_settings("cloud")
        )

    def invite(self, uses=None, site=None):
        return invite(self.out, labels={}, uses=uses, site=site, valid_for=3600, now=datetime.now(UTC)).path

    def enroll_long_ago(self, site):
        """Its certificate is past two thirds of its life."""
        age, left = 300 * DAY, 65 * DAY
        valid_for = (age + left).total_seconds()
        enroll(self.out, [site], EnrollFlags(), renew=False, valid_for=valid_for, now=datetime.now(UTC) - age)

    def reload(self):
        reloads = self.process.log.count("Reloading")
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.process.log.count("Reloading") > reloads)

    @contextmanager
    def without_signer(self):
        self.signer.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signer.send_signal(signal.SIGCONT)

    def keys_of(self, site):
        """For each key that the signer knows under this name, the number of its certificates."""
        keys = read_authority(self.out).ledger.keys.values()
        return [len(key.serials) for key in keys if key.name == site]

    def certificate_until(self, site):
        return ask(self.db, f"SELECT certificate_until FROM nodes WHERE node = '{site}'")

    def states(self, site):
        return [state for (state,) in ask(self.db, f"SELECT state FROM node_history WHERE node = '{site}'")]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    running = RunningFleet(tmp_path_factory.mktemp("identity"))
    try:
        running.cloud.wait_for_log("listening")
        running.signer.wait_for_log("The signer is ready")
        yield running
    finally:
        for process in (running.signer, running.cloud, running.process):
            process.kill()


class Box(ScriptedSite):
    @property
    def identity(self):
        return self.state_dir / "identity"

    @property
    def flags(self):
        return ["--source", f"file:{self.file}", "--state-dir", self.state_dir, "--heartbeat", "1s"]

    def with_invitation(self, invitation):
        return [*self.flags, "--node", self.node, "--invitation", invitation]


@pytest.fixture
def box(tmp_path, request):
    """Each test's has a name of its own."""
    return Box(tmp_path / "box", f"box-{zlib.crc32(request.node.name.encode()):x}")
