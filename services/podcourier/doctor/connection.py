"""Checks what a connection to the broker needs: the clock, the credentials, DNS, the port and TLS."""

import ipaddress
import socket
import stat
from collections.abc import Iterator
from datetime import datetime

from podcourier.doctor.findings import Finding
from podcourier.errors import PodcourierError
from podcourier.link.broker import Broker
from podcourier.link.failures import RENEW_ADVICE, explain_connecting
from podcourier.link.tls.broker_chain import read_chain
from podcourier.link.tls.certificate_info import NEW_CA_ADVICE, WARN_WITHIN, CertificateInfo
from podcourier.link.transport import open_socket

_EARLIEST_YEAR = 2025


def check_clock(now: datetime) -> Finding:
    says = f"It says {now:%Y-%m-%d %H:%M} UTC"
    if now.year < _EARLIEST_YEAR:
        advice = "Turn on NTP: until then `observed_at` is wrong, and certificates may seem not yet valid."
        return Finding("clock", "warning", f"{says}, so it was never set. {advice}")
    return Finding("clock", "ok", f"{says}.")


def check_credentials(broker: Broker, node: str | None, now: datetime) -> Iterator[Finding]:
    """`node` is the name under which this machine reports, if it is a site."""
    try:
        broker.tls()
        broker.password()
        secrets = filter(None, (broker.key_file or broker.cert_file, broker.password_file))
        exposed = [path for path in secrets if path.stat().st_mode & stat.S_IROTH]
    except PodcourierError as error:
        yield Finding("credentials", "failed", str(error))
        return
    for path in exposed:
        yield Finding("credentials", "warning", f"Every user here can read {path}. Give it mode 0600.")
    if broker.url_password:
        advice = "Move it to --password-file, where a process list does not show it."
        yield Finding("credentials", "warning", f"The password is in the broker's URL. {advice}")
    if own := CertificateInfo.read(broker.cert_file):
        cure = broker.certificate_cure or RENEW_ADVICE
        yield _check_dates("certificate", f"{broker.cert_file}, for {own.name},", own, now, cure)
        if node and own.name != node and not broker.username:
            detail = f"It names {own.name}, but this node is {node}, and an ACL goes by the certificate."
            yield Finding("certificate", "warning", f"{detail} Give the --node that it was issued for.")


def _check_dates(
    check: str, subject: str, certificate: CertificateInfo, now: datetime, advice: str
) -> Finding:
    if fault := certificate.date_problem(now):
        return Finding(check, "failed", f"{subject} {fault}. Check the clock. If that is right: {advice}.")
    if certificate.not_after - now < WARN_WITHIN:
        return Finding(check, "warning", f"{subject} expires on {certificate.not_after:%Y-%m-%d}. {advice}.")
    return Finding(check, "ok", f"{subject} is valid until {certificate.not_after:%Y-%m-%d}.")


def check_route(broker: Broker, timeout: float, now: datetime) -> Iterator[Finding]:
    """Check DNS, the port and TLS, and stop at the first failure."""
    step = "dns"
    try:
        first_hop = broker.proxy or broker  # A proxy resolves the broker's name itself.
        found = socket.getaddrinfo(first_hop.host, first_hop.port, type=socket.SOCK_STREAM)
        addresses = sorted({str(each[4][0]) for each in found})
        yield Finding(step, "ok", f"{first_hop.host} is {', '.join(addresses)}.")
        step = "port"
        with open_socket(broker, timeout) as connection:
            through = f" through the proxy {broker.proxy}" if broker.proxy else ""
            yield Finding(step, "ok", f"{broker} takes connections{through}.")
            step = "tls"
            yield _check_tls(broker, connection, now)
    except OSError as error:
        yield Finding(step, "failed", str(explain_connecting(broker, error)))


def _check_tls(broker: Broker, connection: socket.socket, now: datetime) -> Finding:
    context = broker.tls()
    if context is None:
        if not broker.proxy and ipaddress.ip_address(connection.getpeername()[0]).is_loopback:
            return Finding("tls", "ok", "Not used, and the broker is on this machine.")
        return Finding("tls", "warning", "Not used, so reports are not encrypted. Use mqtts:// or wss://.")
    version, certificate, authority = read_chain(context, connection, broker.host)
    if authority and authority.not_after - now < WARN_WITHIN:  # No renewal outlasts it.
        return _check_dates("tls", f"{version}; the CA's certificate", authority, now, NEW_CA_ADVICE)
    subject = f"{version}; the broker's certificate, verified for {broker.host},"
    if certificate is None:
        return Finding("tls", "ok", f"{subject} is valid.")
    advice = "Renew it (`podcourier enroll --renew`, with no site)"
    return _check_dates("tls", subject, certificate, now, advice)
