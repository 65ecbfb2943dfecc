"""Turns a failed broker connection into a message that gives the cause and the fix.

A message is logged only when it changes, so it must not contain anything that differs between two attempts.
"""

import errno
import os
import socket
import ssl
from datetime import UTC, datetime

import aiomqtt
from paho.mqtt.client import WebsocketConnectionError
from paho.mqtt.reasoncodes import ReasonCode

from podcourier.errors import PodcourierError
from podcourier.link.broker import Broker
from podcourier.link.proxy import ProxyFailure
from podcourier.link.tls.alerts import EXPIRED, REVOKED, alert_name
from podcourier.link.tls.certificate_info import CertificateInfo
from podcourier.link.transport import closes_new_connections

# OpenSSL's X509_V_ERR_* numbers.
_NOT_YET_VALID, _EXPIRED = 9, 10
_UNKNOWN_CA = frozenset({2, 7, 18, 19, 20, 21})
_WRONG_NAME = frozenset({62, 64})

_NOT_TLS = frozenset({"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"})
_BAD_LOGIN = ("Not authorized", "Bad user name or password")
_SCHEME_WITHOUT_TLS = {"mqtts": "mqtt", "wss": "ws"}
RENEW_ADVICE = "Replace its files (`podcourier enroll --renew` issues new ones); no restart is needed"


class LinkDown(PodcourierError):
    pass


class ClosedAtLogin(ConnectionError):
    """The other side closed the connection without answering CONNECT."""


class _ClosedAtOnce(ConnectionError):
    """The other side closes each connection before anything is sent on it."""


_CLOSED = (ClosedAtLogin, ConnectionResetError, BrokenPipeError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


def explain(broker: Broker, error: BaseException) -> LinkDown:
    reason = _describe(broker, _root_cause(error), datetime.now(UTC))
    return LinkDown(f"No link to the broker at {broker}: {reason}.")


def explain_connecting(broker: Broker, error: BaseException) -> LinkDown:
    """As `explain`, for an attempt that never logged in. It may block, to try one more connection.

    A broker that is full closes the connection just as a port of another protocol does, but before we speak.
    """
    cause = _root_cause(error)
    was_closed = isinstance(cause, (*_CLOSED, WebsocketConnectionError)) and not broker.tls_alerts.last
    return explain(broker, _ClosedAtOnce() if was_closed and closes_new_connections(broker) else error)


def _root_cause(error: BaseException) -> BaseException:
    """Unwrap the socket error that aiomqtt hides behind its own."""
    while type(error) is aiomqtt.MqttError:
        wrapped = error.__cause__ or error.__context__
        if not isinstance(wrapped, OSError | aiomqtt.MqttError):
            break
        error = wrapped
    return error


def _describe(broker: Broker, error: BaseException, now: datetime) -> str:
    if isinstance(error, ProxyFailure):
        return str(error)
    if isinstance(error, _ClosedAtOnce):
        return (
            "it closes each new connection at once. It is out of open files or at its limit of connections, "
            "or a load balancer has no broker behind it. Check its log, and raise its LimitNOFILE or max_connections"
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return _untrusted_broker(broker, error, now)
    if alert := alert_name(error) or broker.tls_alerts.last:
        return _refused_certificate(broker, alert, now)
    if refusal := _login_refusal(error):
        return _refused_login(broker, refusal)
    if isinstance(error, socket.gaierror):
        host, flag = (broker.proxy.host, "--proxy") if broker.proxy else (broker.host, "--broker")
        return f"the name {host} does not resolve. Check {flag}, and this machine's DNS and uplink"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused. Check that the broker runs, and the host and port in --broker"
    if isinstance(error, TimeoutError):
        return "it timed out. Check the uplink, any firewall on the way, and the scheme and port in --broker"
    if isinstance(error, WebsocketConnectionError):
        schemes = "mqtts://" if broker.uses_tls else "wss:// if it uses TLS, or mqtt://"
        return f"it does not offer a WebSocket there. Check the port and path in --broker, or try {schemes}"
    if isinstance(error, ssl.SSLError) or (broker.uses_tls and _is_reset(error)):
        return _no_tls(broker, error)
    if isinstance(error, ClosedAtLogin):
        return _closed_at_login(broker, now)
    if isinstance(error, OSError) and error.errno and not _is_reset(error):
        return f"{os.strerror(error.errno).lower()}. Check this machine's network, and --broker"
    return "the connection was lost. If that lasts, check the uplink and the broker's log"


def _is_reset(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ECONNRESET, errno.EPIPE)


def _clock(now: datetime) -> str:
    return f"This machine's clock says {now:%Y-%m-%d}"


def _untrusted_broker(broker: Broker, error: ssl.SSLCertVerificationError, now: datetime) -> str:
    if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
        ca = CertificateInfo.read(broker.ca_file)
        if ca and (fault := ca.date_problem(now)):
            return (
                f"the CA certificate {broker.ca_file} {fault}. {_clock(now)}: "
                "set it if that is wrong, else replace the file"
            )
        fault = "has expired" if error.verify_code == _EXPIRED else "is not yet valid"
        return (
            f"the broker's certificate {fault}. {_clock(now)}: "
            "set it if that is wrong, else renew the broker's certificate"
        )
    if error.verify_code in _WRONG_NAME:
        return (
            f"the broker's certificate is not for the name {broker.host}. Put one of its names in --broker, "
            "or give it this one (`podcourier enroll --broker-name`)"
        )
    if error.verify_code in _UNKNOWN_CA:
        trusted = f"the CA in {broker.ca_file}" if broker.ca_file else "a CA that this system trusts"
        return f"the broker's certificate was not signed by {trusted}. Give the broker's CA with --ca-file"
    return f"the broker's certificate is not acceptable ({error.verify_message}). Issue the broker a new one"


def _own_date_problem(broker: Broker, now: datetime) -> str | None:
    """Only explains a failure. We never refuse to connect over dates: the broker's clock decides, not ours."""
    own = CertificateInfo.read(broker.cert_file)
    if not own or not (fault := own.date_problem(now)):
        return None
    check_clocks = "Check the clocks here, at the broker and where it was issued"
    advice = (broker.certificate_cure or RENEW_ADVICE) if now > own.not_after else check_clocks
    return f"our certificate {broker.cert_file} {fault}. {_clock(now)}. {advice}"


def _refused_certificate(broker: Broker, alert: str, now: datetime) -> str:
    name = alert.lower().replace("_", " ")
    if alert == "CERTIFICATE_REQUIRED" or (alert == "HANDSHAKE_FAILURE" and not broker.cert_file):
        return f"it wants a client certificate ({name}). Give --cert-file and --key-file"
    if not broker.cert_file or not ("CERTIFICATE" in alert or alert in ("UNKNOWN_CA", "DECRYPT_ERROR")):
        return f"it broke off TLS ({name}). Check the broker's log, and that it allows TLS 1.2 or newer"
    ours = f"our certificate {broker.cert_file}"
    if alert == REVOKED:
        cure = "To come back, run `podcourier enroll` again and install the new files"
        return f"{ours} is revoked. {broker.certificate_cure or cure}"
    if alert in ("UNKNOWN_CA", "DECRYPT_ERROR"):
        return f"it does not know the CA that signed {ours}. Use files from the same `enroll --out` folder"
    if fault := _own_date_problem(broker, now):
        return fault
    if alert == EXPIRED:
        return (
            f"it says that {ours} has expired, though it is valid here. {_clock(now)}. If that is right, check "
            "the broker's clock and the expiry of its revocation list; else renew the certificate"
            + (f". {broker.certificate_cure}" if broker.certificate_cure else "")
        )
    return f"it refused {ours} ({name}). Check the broker's clock, and its log for the reason"


def _login_refusal(error: BaseException) -> str | None:
    """The broker's reason, if it answered CONNECT with a refusal."""
    if isinstance(error, aiomqtt.exceptions.MqttConnectError) and isinstance(error.rc, ReasonCode):
        return str(error.rc)
    if isinstance(error, ConnectionRefusedError) and error.errno is None:
        return str(error)
    return None


def _refused_login(broker: Broker, reason: str) -> str:
    if reason == "Server unavailable":
        advice = "Check the broker's log, and its limit of connections"
    elif reason not in _BAD_LOGIN:
        advice = "Check the broker's log, and that it takes MQTT 3.1.1"
    elif broker.username:
        advice = "Check --username and the password in --password-file"
    elif broker.cert_file:
        advice = "Check that the broker takes a certificate's name as the user's, or give --username too"
    else:
        advice = "Give --username and --password-file, or --cert-file and --key-file"
    return f"it refused the login ({reason.lower()}). {advice}"


def _no_tls(broker: Broker, error: BaseException) -> str:
    reason = str(getattr(error, "reason", None) or "no reason given")
    if reason in _NOT_TLS or isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ConnectionError):
        return (
            "it did not answer in TLS. Give the port of its TLS listener in --broker, "
            f"or {_SCHEME_WITHOUT_TLS[broker.scheme]}:// if it has none"
        )
    return f"TLS failed ({reason.lower().replace('_', ' ')}). Check the broker's log"


def _closed_at_login(broker: Broker, now: datetime) -> str:
    if not broker.uses_tls:
        advice = "If that port uses TLS, write mqtts:// in --broker, and for a WebSocket ws:// or wss://"
    elif fault := _own_date_problem(broker, now):
        return fault
    else:
        advice = "Check the scheme in --broker, whether it wants a client certificate, and the broker's log"
    return f"it closed the connection without answering the login. {advice}"
