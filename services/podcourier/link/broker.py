"""Where the broker is and how to log in."""

import re
import ssl
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from podcourier.errors import UsageError
from podcourier.link.credentials import read_password, tls_context
from podcourier.link.proxy import Proxy, bracketed
from podcourier.link.tls.alerts import AlertRecorder
from podcourier.link.topics import DEFAULT_PREFIX, Topics

EMBEDDED_URL = "mqtt://127.0.0.1:1883"
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


@dataclass(frozen=True)
class Broker:
    scheme: str
    host: str
    port: int
    path: str = ""
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    username: str | None = None
    password_file: Path | None = None
    url_password: str | None = field(default=None, repr=False)
    topics: Topics = field(default_factory=Topics)
    proxy: Proxy | None = None
    certificate_cure: str | None = None  # What to do once it has ended, unless that is to run `enroll`.
    tls_alerts: AlertRecorder = field(default_factory=AlertRecorder, init=False, repr=False, compare=False)

    @classmethod
    def parse(
        cls,
        url: str,
        *,
        ca_file: Path | None = None,
        cert_file: Path | None = None,
        key_file: Path | None = None,
        username: str | None = None,
        password_file: Path | None = None,
        topic_prefix: str = DEFAULT_PREFIX,
        proxy: str | None = None,
    ) -> "Broker":
        # The URL is never echoed: it may hold a password.
        advice = "Write it like mqtt://HOST:1883; mqtts://, ws:// and wss:// work too."
        try:
            parts = urlsplit(url.strip())
            port = parts.port
            (parts.hostname or "").encode("idna")
        except ValueError:
            raise UsageError(f"--broker has a host or port that is not valid. {advice}") from None
        if (
            parts.scheme not in _DEFAULT_PORTS
            or not re.fullmatch(r"[^\0- \x7f]+", parts.hostname or "")
            or port == 0
        ):
            raise UsageError(f"--broker is not an MQTT URL. {advice}")
        prefix = topic_prefix.strip("/")
        if not prefix or not prefix.isprintable() or prefix[0] == "$" or set(prefix) & {"+", "#"}:
            raise UsageError("--topic-prefix must be a topic with no +, # or leading $, such as acme/pods.")
        broker = cls(
            parts.scheme,
            parts.hostname or "",
            port or _DEFAULT_PORTS[parts.scheme],
            parts.path + (f"?{parts.query}" if parts.query else ""),
            ca_file,
            cert_file,
            key_file,
            username or (unquote(parts.username) if parts.username else None),
            password_file,
            unquote(parts.password) if parts.password else None,
            Topics(prefix),
            Proxy.parse(proxy) if proxy else None,
        )
        broker._check_credential_flags()
        return broker

    def _check_credential_flags(self) -> None:
        if not self.uses_tls and (self.ca_file or self.cert_file or self.key_file):
            raise UsageError(f"Certificates were given, but {self} does not use TLS. Use mqtts:// or wss://.")
        if self.key_file and not self.cert_file:
            raise UsageError("--key-file was given without its certificate. Add --cert-file.")
        if (self.password_file or self.url_password) and not self.username:
            raise UsageError("A password was given without a user name. Add --username.")

    def __str__(self) -> str:
        return f"{self.scheme}://{bracketed(self.host)}:{self.port}"

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def websocket_path(self) -> str | None:
        return (self.path or "/mqtt") if self.scheme in ("ws", "wss") else None

    def tls(self) -> ssl.SSLContext | None:
        """Reads the files on every call, so that a renewed certificate needs no restart."""
        if not self.uses_tls:
            return None
        return self.tls_alerts.watch(tls_context(self.ca_file, self.cert_file, self.key_file))

    def password(self) -> str | None:
        return read_password(self.password_file) if self.password_file else self.url_password


@dataclass(frozen=True)
class BrokerFlags:
    """The flags as they were given, which an invitation may complete."""

    url: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    username: str | None = None
    password_file: Path | None = None
    topic_prefix: str = DEFAULT_PREFIX
    proxy: str | None = field(default=None, repr=False)

    def broker(self) -> Broker:
        settings = asdict(self)
        if (url := settings.pop("url")) is None:
            url, settings["proxy"] = EMBEDDED_URL, None  # A proxy cannot reach this machine's loopback.
        return Broker.parse(url, **settings)
