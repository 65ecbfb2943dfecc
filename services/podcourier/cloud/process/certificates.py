"""Warns while the broker's, the cloud's or the CA's certificate is within 30 days of its end.

A broker takes a new certificate without ending its connections, so the watch makes a handshake of its own.
While that fails, what it last saw stays: a certificate that has ended is one reason why it fails.
"""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from podcourier.cloud.process.stats import CERTIFICATE_PARTS, Stats
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials
from podcourier.link.tls.broker_chain import read_chain
from podcourier.link.tls.certificate_info import NEW_CA_ADVICE, WARN_WITHIN, CertificateInfo
from podcourier.link.transport import open_socket
from podcourier.logs import FaultLog
from podcourier.tasks import run_unless_stopped

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 1.0
_HANDSHAKE_EVERY_S = 600.0
_LONGEST_WHILE_WARNING_S = 120.0
_RENEW = "Renew it (`podcourier enroll --out FLEET --renew`), and"
_CURES = {
    "broker": f"{_RENEW} run the broker's install.sh",
    "cloud": f"{_RENEW} replace the cloud's files; no restart is needed",
    "CA": NEW_CA_ADVICE,
}


def warning_for(holder: str, until: datetime, now: datetime) -> str | None:
    if until - now > WARN_WITHIN:
        return None
    verb = "ends" if now < until else "ended"
    return f"The {holder}'s certificate {verb} on {until:%Y-%m-%d}. {_CURES[holder]}."


class CertificateWatch:
    def __init__(self, broker: Broker, alert_after: float, stats: Stats) -> None:
        self._broker, self._stats = replace(broker), stats  # A copy records its own TLS alerts.
        self._alert_after = alert_after
        self._ends: dict[str, datetime] = {}
        self._faults = {holder: FaultLog(log) for holder in CERTIFICATE_PARTS}

    def run(self, stop: threading.Event) -> None:
        next_read = 0.0
        while not stop.is_set():
            if self._stats.problems.get("broker"):
                next_read = 0.0  # A broker that comes back may have a new certificate.
                self._note("cloud", CertificateInfo.read(self._broker.cert_file))
            elif time.monotonic() >= next_read:
                run_unless_stopped(stop, self.read)
                next_read = time.monotonic() + self.read_interval(datetime.now(UTC))
            self.judge(datetime.now(UTC))
            stop.wait(_LOOK_EVERY_S)

    def read_interval(self, now: datetime) -> float:
        """Short while a warning stands or the broker's end is unknown, so that a renewal soon ends the incident."""
        if "broker" in self._ends and min(self._ends.values()) - now > WARN_WITHIN:
            return _HANDSHAKE_EVERY_S
        return min(self._alert_after, _LONGEST_WHILE_WARNING_S)

    def read(self) -> None:
        self._note("cloud", CertificateInfo.read(self._broker.cert_file))
        with suppress(OSError, BadCredentials):  # The consumer reports a broker that cannot be used.
            if context := self._broker.tls():
                with open_socket(self._broker) as connection:
                    chain = read_chain(context, connection, self._broker.host)
                self._ends.pop("CA", None)  # The new chain may have none.
                self._note("broker", chain.broker)
                self._note("CA", chain.authority)

    def _note(self, holder: str, certificate: CertificateInfo | None) -> None:
        if certificate:
            self._ends[holder] = certificate.not_after

    def judge(self, now: datetime) -> None:
        ends = dict(self._ends)
        self._stats.certificates_until = {holder: until.timestamp() for holder, until in ends.items()}
        warnings = {holder: warning_for(holder, until, now) for holder, until in ends.items()}
        self._stats.warnings = {CERTIFICATE_PARTS[holder]: text for holder, text in warnings.items()}
        for holder, text in warnings.items():
            if text:
                self._faults[holder].report(text)
            else:
                self._faults[holder].clear(
                    f"the {holder}'s certificate is valid until {ends[holder]:%Y-%m-%d}"
                )
