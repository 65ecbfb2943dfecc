"""The headers and the TLS context with which to reach an API server."""

import base64
import os
import ssl
import tempfile
import threading
from pathlib import Path
from typing import Any

from podcourier.errors import PodcourierError
from podcourier.kubeconfig.plugin import ExecCredential, run_plugin
from podcourier.kubeconfig.sections import Cluster, User
from podcourier.text.saved_text import decode_saved


class _ServerNameContext(ssl.SSLContext):
    """Verifies the server against the kubeconfig's tls-server-name, whichever HTTP client uses it."""

    server_name = ""

    def wrap_socket(self, *arguments: Any, **settings: Any) -> ssl.SSLSocket:
        return super().wrap_socket(*arguments, **self._with_server_name(settings))

    def wrap_bio(self, *arguments: Any, **settings: Any) -> ssl.SSLObject:
        return super().wrap_bio(*arguments, **self._with_server_name(settings))

    def _with_server_name(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"server_hostname": self.server_name} if self.server_name else settings


def read_text(path: Path, what: str) -> str:
    try:
        return decode_saved(path.read_bytes())
    except OSError as error:
        raise PodcourierError(
            f"Cannot read the {what} {path}: {error.strerror}. Check the path and its permissions."
        ) from None


class ClusterAccess:
    """Files are read again on each call, so a rotated token or certificate needs no restart."""

    def __init__(self, cluster: Cluster, user: User, folder: Path) -> None:
        self.server = (cluster.server if "://" in cluster.server else f"https://{cluster.server}").rstrip("/")
        self.proxy_url = cluster.proxy_url or None
        self.runs_a_plugin = user.exec is not None
        self._cluster, self._user, self._folder = cluster, user, folder
        self._lock = threading.Lock()
        self._cached: ExecCredential | None = None
        self._tls: tuple[tuple[str, str, str], ssl.SSLContext] | None = None

    def headers(self) -> dict[str, str]:
        """Blocks while a credential plugin runs."""
        user = self._user
        headers = {"Impersonate-User": user.impersonate} if user.impersonate else {}
        token = self._file(user.tokenFile, "token file") or user.token
        token = (token or self._credential().token or user.auth_provider.config.get("id-token", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise PodcourierError(f"The token for {self.server} is not one line of ASCII. Copy it again.")
        if token:
            headers["Authorization"] = f"Bearer {token}"
        elif user.username:
            login = base64.b64encode(f"{user.username}:{user.password}".encode())
            headers["Authorization"] = f"Basic {login.decode()}"
        return headers

    def ssl_context(self) -> ssl.SSLContext:
        """Returns the same object until a certificate changes. Blocks while a credential plugin runs."""
        user, issued = self._user, self._credential()
        certificate = self._pem(user.client_certificate_data, user.client_certificate, "certificate")
        key = self._pem(user.client_key_data, user.client_key, "key")
        pems = self._ca_pem(), certificate or issued.clientCertificateData, key or issued.clientKeyData
        if self._tls is None or self._tls[0] != pems:
            self._tls = pems, self._new_context(*pems)
        return self._tls[1]

    def invalidate(self) -> None:
        """Call this after a 401, so that the plugin runs again even if its credential has not expired."""
        self._cached = None

    def _file(self, name: str, what: str) -> str:
        return read_text(self._folder / os.path.expanduser(name), f"cluster's {what}") if name else ""

    def _pem(self, inline: bytes, file_name: str, what: str) -> str:
        """Drops what is not ASCII, such as an accent in a comment, because the ssl module refuses it."""
        text = decode_saved(inline) if inline else self._file(file_name, what)
        return text.encode("ascii", "ignore").decode()

    def _ca_pem(self) -> str:
        cluster = self._cluster
        return self._pem(cluster.certificate_authority_data, cluster.certificate_authority, "CA file")

    def _new_context(self, ca_pem: str, certificate: str, key: str) -> ssl.SSLContext:
        context = _ServerNameContext(ssl.PROTOCOL_TLS_CLIENT)
        context.server_name = self._cluster.tls_server_name
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As kubectl does, trust an intermediate CA.
        try:
            if self._cluster.insecure_skip_tls_verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            elif ca_pem:
                context.load_verify_locations(cadata=ca_pem)
            else:
                context.load_default_certs()
            if certificate:
                with tempfile.TemporaryDirectory() as folder:  # The ssl module takes a key only from a file.
                    chain = Path(folder, "client.pem")
                    chain.write_text(f"{certificate}\n{key}", "utf-8")
                    context.load_cert_chain(chain, password="")
        except (OSError, ValueError) as error:
            raise PodcourierError(
                f"Cannot load the certificates for {self.server}: {error}. "
                "The CA, the certificate and its key must be PEM, and the key must have no password."
            ) from None
        return context

    def _credential(self) -> ExecCredential:
        if self._user.exec is None:
            return ExecCredential()
        with self._lock:
            credential = self._cached
            if credential is None or not credential.is_current():
                credential = self._cached = run_plugin(
                    self._user.exec, self._folder, self.server, self._ca_pem()
                )
            return credential
