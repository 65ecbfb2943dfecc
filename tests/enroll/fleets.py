"""A folder from `enroll`, the real Mosquitto that runs on it, and Mosquitto's own clients."""

import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from podcourier.enroll.certificates import PEM, KeyPair
from podcourier.enroll.fleet import enroll
from podcourier.enroll.settings import EnrollFlags
from podcourier.link.broker import Broker
from tests.support.network.ports import free_port
from tests.support.programs import Process, find_program

DAY = timedelta(days=1)
DEBIAN_MOSQUITTO = "/usr/sbin/mosquitto"  # It has WebSockets, which conda-forge's lacks.


def read_variables(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if not line.startswith("#"))


class EnrolledFleet:
    """A holder is a site's name, or "broker", "cloud" or "feed"."""

    def __init__(self, out, *sites):
        self.out, self.port, self.process = out, free_port(), None
        self.url = f"mqtts://127.0.0.1:{self.port}"
        self.enroll(*sites)

    def enroll(self, *sites, renew=False):
        flags = EnrollFlags(address=("127.0.0.1", self.port))
        enroll(self.out, sites, flags, renew=renew, valid_for=365 * 86400, now=datetime.now(UTC))

    def folder(self, holder):
        return self.out / (holder if holder in ("ca", "broker", "cloud", "feed") else f"sites/{holder}")

    def key(self, holder):
        [path] = self.folder(holder).glob("*.key")
        return path

    def certificate(self, holder):
        return self.key(holder).with_suffix(".crt")

    @property
    def ca(self):
        return self.certificate("ca")

    def pair(self, holder):
        return KeyPair.from_pem(self.certificate(holder).read_bytes(), self.key(holder).read_bytes())

    def set_dates(self, holder, starts, ends):
        """Sign the same certificate again with other dates, given as offsets from now."""
        old, now = self.pair(holder).certificate, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            old.issuer,
            old.subject,
            old.public_key(),
            old.serial_number,
            now + starts,
            now + ends,
            old.extensions,
        )
        self.certificate(holder).write_bytes(
            builder.sign(self.pair("ca").key, hashes.SHA256()).public_bytes(PEM)
        )

    def broker(self, holder, url=None):
        files = {"cert_file": self.certificate(holder), "key_file": self.key(holder)} if holder else {}
        return Broker.parse(url or self.url, ca_file=self.ca, **files)

    def run_settings(self, holder):
        """Arguments for `start` or `podcourier`: the holder's folder as cwd, and its env file's variables."""
        [variables] = set(self.folder(holder).glob("*.env")) - {self.folder(holder) / "local.env"}
        return {"cwd": self.folder(holder), "env": read_variables(variables)}

    def configure(self, old, new):
        path = self.folder("broker") / "mosquitto.conf"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def use_websockets(self):
        self.configure("\ncafile", "\nprotocol websockets\nsocket_domain ipv4\ncafile")
        # Mosquitto 2.0.11 does not start with only WebSocket listeners.
        self.configure("\nlistener", f"\nlistener {free_port()} 127.0.0.1\nlistener")

    def start(self, program="mosquitto"):
        command = [find_program(program), "-c", self.folder("broker") / "mosquitto.conf"]
        log = self.out.parent / "mosquitto.log"
        log.unlink(missing_ok=True)
        self.process = Process(command, log)
        self.process.wait_for_log(" running")  # It listens before it has read its certificate.
        return self

    def stop(self):
        if self.process:
            self.process.kill()

    def client(self, program, holder, *arguments):
        identity = ["--cert", self.certificate(holder), "--key", self.key(holder)] if holder else []
        address = ["-h", "127.0.0.1", "-p", self.port, "--cafile", self.ca]
        return list(map(str, [find_program(program), *address, *identity, "-q", 1, *arguments]))

    def publish(self, holder, topic, *flags, message=None):
        """Return whether the broker seemed to take it. `message` is text or a file; by default, the holder."""
        payload = ["-f", message] if isinstance(message, Path) else ["-m", message or holder or "nobody"]
        command = self.client("mosquitto_pub", holder, "-t", topic, *payload, *flags)
        return subprocess.run(command, capture_output=True, timeout=60).returncode == 0
