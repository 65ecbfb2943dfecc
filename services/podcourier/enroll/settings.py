"""The settings that a whole fleet shares. A flag that is left out keeps its value from the last run."""

import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass

from podcourier.errors import UsageError
from podcourier.link.broker import Broker
from podcourier.link.topics import DEFAULT_PREFIX
from podcourier_schemas.names import is_node_name

DEFAULT_IMAGE = "podcourier:local"
DEFAULT_LIFETIME_DAYS = 3650
LOOPBACK = ("localhost", "127.0.0.1")
# These values are written unquoted into env files, an ACL and shell scripts.
_PLAIN_TOPIC = re.compile(r"[\w.-]+(/[\w.-]+)*", re.ASCII)
_IMAGE = re.compile(r"\w[\w./:@-]*", re.ASCII)


@dataclass(frozen=True)
class FleetSettings:
    host: str
    port: int = 8883
    other_hosts: tuple[str, ...] = ()
    topic_prefix: str = DEFAULT_PREFIX
    image: str = DEFAULT_IMAGE
    crash_logs: bool = False
    redact: tuple[str, ...] = ()

    @property
    def url(self) -> str:
        return str(Broker("mqtts", self.host, self.port))

    @property
    def hosts(self) -> list[str]:
        """Every name that the broker's certificate is for."""
        return list(dict.fromkeys((self.host, *self.other_hosts, *LOOPBACK)))


@dataclass(frozen=True)
class EnrollFlags:
    """The flags of one run, checked before anything is written."""

    address: tuple[str, int] | None = None
    other_hosts: tuple[str, ...] = ()
    topic_prefix: str | None = None
    image: str | None = None
    crash_logs: bool | None = None
    redact: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls, url: str | None, other_hosts: tuple[str, ...], topic_prefix: str | None, image: str | None
    ) -> "EnrollFlags":
        prefix = None if topic_prefix is None else topic_prefix.strip("/")
        if prefix is not None and not _PLAIN_TOPIC.fullmatch(prefix):
            raise UsageError("--topic-prefix may hold letters, digits and . _ - / here, such as acme/pods.")
        if image is not None and not _IMAGE.fullmatch(image):
            raise UsageError(
                "--image is not an image's name. Write it like registry.example.com/podcourier:1."
            )
        address = None if url is None else _parse_address(url)
        return cls(address, tuple(map(_normalise_host, other_hosts)), prefix, image)

    def apply_to(self, before: FleetSettings | None) -> FleetSettings:
        if before is None:
            before = FleetSettings(self.address[0] if self.address else _local_host_name())
        host, port = self.address or (before.host, before.port)
        # Sites that were enrolled earlier still connect to the broker's old names.
        others = dict.fromkeys((*before.other_hosts, before.host, *self.other_hosts))
        other_hosts = tuple(other for other in others if other != host)
        prefix, image = self.topic_prefix or before.topic_prefix, self.image or before.image
        crash_logs = before.crash_logs if self.crash_logs is None else self.crash_logs
        return FleetSettings(host, port, other_hosts, prefix, image, crash_logs, self.redact or before.redact)


def _parse_address(url: str) -> tuple[str, int]:
    # Check the scheme first: the error from Broker.parse suggests mqtt://, which `enroll` refuses.
    broker = Broker.parse(url) if url.strip().lower().startswith("mqtts://") else None
    if broker is None or broker.username or broker.path.strip("/"):
        raise UsageError("Enrolled sites log in by certificate. Write --broker like mqtts://HOST:8883.")
    return _normalise_host(broker.host), broker.port


def _normalise_host(given: str) -> str:
    """Normalise a host name or IP address to the form that a certificate holds."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(ipaddress.ip_address(given).packed))
    try:
        name = given.rstrip(".").encode("idna").decode().lower()
    except UnicodeError:
        name = ""
    if not is_node_name(name):
        raise UsageError(
            f"{given!r} cannot name the broker in a certificate. Give a DNS name or an IP address."
        )
    return name


def _local_host_name() -> str:
    name = socket.gethostname().lower()
    return name if is_node_name(name) else LOOPBACK[0]
