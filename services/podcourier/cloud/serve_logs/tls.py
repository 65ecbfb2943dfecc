"""The server's certificate, and the check of the API server's."""

import logging
import os
import ssl
import threading
from contextlib import ExitStack
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from podcourier.cloud.serve_logs.settings import LogServerSettings
from podcourier.file_version import FileVersion, file_version
from podcourier.link.credentials import BadCredentials, load_authorities, load_certificate, new_context
from podcourier.logs import FaultLog
from podcourier_schemas.times import EPOCH

log = logging.getLogger(__name__)


def _load_self_signed(context: ssl.SSLContext) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=podcourier")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), EPOCH, datetime(9999, 1, 1, tzinfo=UTC)
    )
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    # `ssl` loads only from paths. With pipes the key is never on a disk, and no folder need be writable.
    with ExitStack() as pipes:
        paths = []
        for pem in (certificate, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())):
            reading, writing = os.pipe()
            pipes.callback(os.close, reading)
            with open(writing, "wb") as pipe:
                pipe.write(pem)
            paths.append(f"/dev/fd/{reading}")
        context.load_cert_chain(paths[0], paths[1])


def _context(settings: LogServerSettings) -> ssl.SSLContext:
    context = new_context(ssl.PROTOCOL_TLS_SERVER)
    if settings.cert_file:
        load_certificate(
            context, settings.cert_file, settings.key_file or settings.cert_file, "--serve-logs-"
        )
    else:
        _load_self_signed(context)
    if settings.client_ca_file:
        load_authorities(context, settings.client_ca_file, "--serve-logs-client-ca-file")
        context.verify_mode = ssl.CERT_REQUIRED
    return context


class ServerTls:
    """Reads the files again when they change, so that renewing a certificate needs no restart."""

    def __init__(self, settings: LogServerSettings) -> None:
        """Raises if a file is unusable."""
        self._settings, self._lock, self._fault = settings, threading.Lock(), FaultLog(log)
        self._loaded = self._versions()
        self._context = _context(settings)

    def _versions(self) -> list[FileVersion | None]:
        paths = self._settings.cert_file, self._settings.key_file, self._settings.client_ca_file
        return [file_version(path) for path in paths if path]

    def context(self) -> ssl.SSLContext:
        with self._lock:
            if (versions := self._versions()) != self._loaded:
                self._loaded = versions
                try:
                    self._context = _context(self._settings)
                except BadCredentials as error:
                    self._fault.report(f"--serve-logs keeps the certificates that it has. {error}")
                else:
                    self._fault.clear("--serve-logs uses its new certificates.")
            return self._context
