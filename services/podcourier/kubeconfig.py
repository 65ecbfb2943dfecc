"""Where an API server is and how to log in to it: from a kubeconfig, or a pod's service account.

The edge uses this too, so it loads no Kubernetes library: the smallest costs 18 MB.
"""

import base64
import json
import os
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError, model_validator

from podcourier.errors import PodcourierError
from podcourier_schemas.messages import describe
from podcourier_schemas.times import parse_time

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PLUGIN_TIMEOUT_S = 60
_RENEW_EARLY_S = 10


class _Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: Any) -> Any:
        return {k: v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else fields


class _Cluster(_Section):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: Base64Bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""


class _Variable(_Section):
    name: str
    value: str = ""


class _Plugin(_Section):
    command: str
    apiVersion: str = "client.authentication.k8s.io/v1"
    args: list[str] = []
    env: list[_Variable] = []
    installHint: str = ""
    provideClusterInfo: bool = False


class _Provider(_Section):
    name: str = ""
    config: dict[str, str] = {}


class _User(_Section):
    token: str = ""
    tokenFile: str = ""
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: Base64Bytes = b""
    client_key: str = ""
    client_key_data: Base64Bytes = b""
    exec: _Plugin | None = None
    auth_provider: _Provider = Field(default_factory=_Provider)
    impersonate: str = Field(default="", alias="as")
    as_groups: list[str] = []


class _Context(_Section):
    cluster: str = ""
    user: str = ""


class _Entry(_Section):
    name: str = ""
    cluster: _Cluster = Field(default_factory=_Cluster)
    user: _User = Field(default_factory=_User)
    context: _Context = Field(default_factory=_Context)


class _Kubeconfig(_Section):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


class _Issued(_Section):
    """The status of a plugin's ExecCredential."""

    token: str = ""
    clientCertificateData: str = ""
    clientKeyData: str = ""
    expirationTimestamp: str = ""

    def is_current(self) -> bool:
        expiry = parse_time(self.expirationTimestamp)
        return expiry is None or time.time() < expiry.timestamp() - _RENEW_EARLY_S


class _NamedContext(ssl.SSLContext):
    """Expects the kubeconfig's tls-server-name, whichever HTTP client uses it."""

    server_name = ""

    def wrap_socket(self, *arguments: Any, **settings: Any) -> ssl.SSLSocket:
        return super().wrap_socket(*arguments, **self._renamed(settings))

    def wrap_bio(self, *arguments: Any, **settings: Any) -> ssl.SSLObject:
        return super().wrap_bio(*arguments, **self._renamed(settings))

    def _renamed(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"server_hostname": self.server_name} if self.server_name else settings


def _read(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise PodcourierError(
            f"Cannot read the {what} {path}: {error.strerror}. Check the path and its permissions."
        ) from None


class ClusterAccess:
    """Files are read again on each call, so a rotated token or certificate needs no restart."""

    def __init__(self, cluster: _Cluster, user: _User, folder: Path) -> None:
        self.server = (cluster.server if "://" in cluster.server else f"https://{cluster.server}").rstrip("/")
        self.proxy_url = cluster.proxy_url or None
        self._cluster, self._user, self._folder = cluster, user, folder
        self._lock = threading.Lock()
        self._issued: _Issued | None = None
        self._tls: tuple[tuple[bytes, bytes, bytes], ssl.SSLContext] | None = None

    def headers(self) -> dict[str, str]:
        """Blocks while a credential plugin runs."""
        user = self._user
        headers = {"Impersonate-User": user.impersonate} if user.impersonate else {}
        token = self._file(user.tokenFile, "token file").decode("utf-8-sig", "replace") or user.token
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
        """The same object until a certificate changes. Blocks while a credential plugin runs."""
        user, issued = self._user, self._credential()
        certificate = user.client_certificate_data or self._file(user.client_certificate, "certificate")
        key = user.client_key_data or self._file(user.client_key, "key")
        material = (
            self._authority(),
            certificate or issued.clientCertificateData.encode(),
            key or issued.clientKeyData.encode(),
        )
        if self._tls is None or self._tls[0] != material:
            self._tls = material, self._new_context(*material)
        return self._tls[1]

    def invalidate(self) -> None:
        """After a 401: ask the plugin again, though its credential has not expired."""
        self._issued = None

    def _file(self, name: str, what: str) -> bytes:
        return _read(self._folder / os.path.expanduser(name), f"cluster's {what}") if name else b""

    def _authority(self) -> bytes:
        cluster = self._cluster
        return cluster.certificate_authority_data or self._file(cluster.certificate_authority, "CA file")

    def _new_context(self, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
        context = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
        context.server_name = self._cluster.tls_server_name
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As kubectl does, trust an intermediate CA.
        try:
            if self._cluster.insecure_skip_tls_verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            elif authority:
                context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
            else:
                context.load_default_certs()
            if certificate:
                with tempfile.TemporaryDirectory() as private:  # The ssl module takes a key only from a file.
                    chain = Path(private, "client.pem")
                    chain.write_bytes(certificate + b"\n" + key)
                    context.load_cert_chain(chain, password="")
        except (OSError, ValueError) as error:
            raise PodcourierError(
                f"Cannot load the certificates for {self.server}: {error}. "
                "The CA, the certificate and its key must be PEM, and the key must have no password."
            ) from None
        return context

    def _credential(self) -> _Issued:
        if self._user.exec is None:
            return _Issued()
        with self._lock:
            issued = self._issued
            if issued is None or not issued.is_current():
                issued = self._issued = self._run(self._user.exec)
            return issued

    def _run(self, plugin: _Plugin) -> _Issued:
        spec: dict[str, Any] = {"interactive": False}
        if plugin.provideClusterInfo:
            authority = base64.b64encode(self._authority()).decode()
            spec["cluster"] = {"server": self.server, "certificate-authority-data": authority}
        request = json.dumps({"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec})
        program = self._folder / plugin.command if os.sep in plugin.command else plugin.command
        cure = " ".join(plugin.installHint.split()) or "Check that kubectl works with this kubeconfig."
        try:
            done = subprocess.run(
                [program, *plugin.args],
                env=os.environ | {v.name: v.value for v in plugin.env} | {"KUBERNETES_EXEC_INFO": request},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PLUGIN_TIMEOUT_S,
                check=True,
            )
            return _Issued.model_validate(json.loads(done.stdout)["status"])
        except OSError as error:
            cause = f"cannot be run: {error.strerror}"
        except subprocess.TimeoutExpired:
            cause = f"gave no answer in {_PLUGIN_TIMEOUT_S} s"
        except subprocess.CalledProcessError as error:
            last_words = error.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
            cause = f"failed with exit code {error.returncode}: {last_words}"
        except (ValueError, KeyError, TypeError):
            cause = "printed no ExecCredential"
        raise PodcourierError(f"The credential plugin {plugin.command} {cause.rstrip('.: ')}. {cure}")


def _parse(path: Path) -> _Kubeconfig:
    try:
        return _Kubeconfig.model_validate(yaml.safe_load(_read(path, "kubeconfig")))
    except ValidationError as error:
        fault = describe(error) if error.errors()[0]["loc"] else "it holds no settings"
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # Their text may quote a secret.
        mark = getattr(error, "problem_mark", None)
        fault = f"line {mark.line + 1} is not YAML" if mark else "it is not YAML"
    raise PodcourierError(f"{path} is not a kubeconfig: {fault}. Give the file that kubectl uses.")


def _named(entries: list[_Entry], name: str, kind: str, path: Path) -> _Entry:
    for entry in entries:
        if entry.name == name:
            return entry
    fault = f"has no {kind} {name!r}" if name else f"chooses no {kind}"
    choices = ", ".join(entry.name for entry in entries)
    raise PodcourierError(f"{path} {fault}. " + (f"Choose one of: {choices}." if choices else "Add one."))


def _from_service_account() -> ClusterAccess:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise PodcourierError("This is not a pod: KUBERNETES_SERVICE_HOST is not set. Give a kubeconfig.")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = _Cluster(server=server, certificate_authority="ca.crt")
    return ClusterAccess(cluster, _User.model_validate({"tokenFile": "token"}), SERVICE_ACCOUNT)


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def load_access(path: Path | None, context: str | None = None) -> ClusterAccess:
    """With no path, the service account of the pod that this runs in. Connects to nothing."""
    if path is None:
        return _from_service_account()
    path = path.expanduser().absolute()
    config = _parse(path)
    only = config.contexts[0].name if len(config.contexts) == 1 else ""
    chosen = _named(config.contexts, context or config.current_context or only, "context", path).context
    cluster = _named(config.clusters, chosen.cluster, "cluster", path).cluster
    user = (_named(config.users, chosen.user, "user", path) if chosen.user else _Entry()).user
    access = ClusterAccess(cluster, user, path.parent)
    if not _is_url(access.server):
        raise PodcourierError(f"{path} gives {chosen.cluster!r} no usable server. Write https://HOST:PORT.")
    if access.proxy_url and not _is_url(access.proxy_url):
        raise PodcourierError(f"{path} has a proxy-url that is not http:// or https://. Use an HTTP proxy.")
    if user.as_groups or (user.auth_provider.name and "id-token" not in user.auth_provider.config):
        feature = "as-groups" if user.as_groups else f"the auth-provider {user.auth_provider.name}"
        raise PodcourierError(
            f"{path} uses {feature}, which is not supported. Use a token or an exec plugin."
        )
    return access
