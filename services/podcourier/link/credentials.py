"""Reads certificate and password files, with errors that name the file at fault."""

import os
import re
import ssl
from pathlib import Path

from podcourier.errors import PodcourierError
from podcourier.text.saved_text import decode_saved

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----", re.ASCII)
_FIRST_READ_BYTES = 64 * 1024
_MAX_FILE_BYTES = 4 * 1024 * 1024


class BadCredentials(PodcourierError):
    pass


def new_context(protocol: int) -> ssl.SSLContext:
    """Not `create_default_context`: from Python 3.13 it refuses most home-made CAs, which lack a key usage."""
    context = ssl.SSLContext(protocol)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # So that a CA file need not hold a root.
    return context


def tls_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    """A context that always verifies the server: against `ca_file`, else the system's roots."""
    context = new_context(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file:
        load_authorities(context, ca_file, "--ca-file")
    else:
        context.load_default_certs()
    if cert_file:
        load_certificate(context, cert_file, key_file or cert_file, "--")
    return context


def load_authorities(context: ssl.SSLContext, ca_file: Path, flag: str) -> None:
    ca_pem = "\n".join(_CERTIFICATE.findall(read_text(ca_file, "CA file")))
    if not ca_pem:
        raise BadCredentials(f"The CA file {ca_file} holds no certificate. Give {flag} one in PEM format.")
    try:
        context.load_verify_locations(cadata=ca_pem)
    except ssl.SSLError as error:
        raise BadCredentials(f"The CA file {ca_file} is damaged. Copy it again.") from error


def load_certificate(context: ssl.SSLContext, cert_file: Path, key_file: Path, flag_prefix: str) -> None:
    # OpenSSL's errors do not say which of the two files is at fault.
    if not _CERTIFICATE.search(read_text(cert_file, "certificate")):
        raise BadCredentials(
            f"{cert_file} holds no certificate. Give {flag_prefix}cert-file one in PEM format."
        )
    key = read_text(key_file, "key")
    if "PRIVATE KEY-----" not in key:
        raise BadCredentials(
            f"{key_file} holds no private key. Give {flag_prefix}key-file one in PEM format."
        )
    if re.search("BEGIN ENCRYPTED|Proc-Type: 4,ENCRYPTED", key):
        raise BadCredentials(f"The key {key_file} is encrypted. Decrypt it with `openssl pkey`, mode 0600.")
    try:
        context.load_cert_chain(cert_file, key_file, password=lambda: "")  # Else OpenSSL might prompt.
    except OSError as error:
        mismatch = getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
        fault = "do not belong together" if mismatch else "cannot be loaded as PEM in ASCII"
        raise BadCredentials(
            f"The certificate {cert_file} and the key {key_file} {fault}. Copy both again."
        ) from error


def first_certificate(pem: str) -> str:
    """Without whatever else is in the file, such as its key."""
    found = _CERTIFICATE.search(pem)
    return f"{found[0]}\n" if found else ""


def read_password(path: Path) -> str:
    return read_text(path, "password file").rstrip("\r\n")


def read_text(path: Path, role: str) -> str:
    try:
        with path.open("rb") as file:
            # A file of /proc/sys, such as the host name, refuses one read of megabytes.
            saved = file.read(_FIRST_READ_BYTES)
            if len(saved) == _FIRST_READ_BYTES:
                saved += file.read(_MAX_FILE_BYTES)
    except PermissionError as error:
        raise BadCredentials(
            f"Cannot read the {role} {path}: permission denied. Make user {os.geteuid()}, "
            "which runs podcourier, its owner."
        ) from error
    except OSError as error:
        raise BadCredentials(
            f"Cannot read the {role} {path.absolute()}: {error.strerror}. Check its path."
        ) from error
    if len(saved) > _MAX_FILE_BYTES:
        raise BadCredentials(f"The {role} {path} is over the limit of 4 MiB. Check its path.")
    return decode_saved(saved)
