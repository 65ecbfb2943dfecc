"""Finds the cluster and the user in a kubeconfig, or in a pod's service account.

Several files, as in KUBECONFIG, are merged as kubectl merges them. One that is missing or empty is skipped. The
first to set `current-context`, or to name a context, a cluster or a user, gives the whole of it. A relative
path starts in the folder of the file that holds it.
"""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml
from pydantic import ValidationError

from podcourier.errors import PodcourierError
from podcourier.kubeconfig.access import ClusterAccess, read_text
from podcourier.kubeconfig.sections import Cluster, Kubeconfig, NamedSection, User
from podcourier_schemas.messages import describe

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _Entry(NamedTuple):
    section: NamedSection
    file: Path


def _parse(path: Path, may_be_empty: bool) -> Kubeconfig:
    try:
        settings = yaml.safe_load(read_text(path, "kubeconfig"))
        return Kubeconfig.model_validate({} if settings is None and may_be_empty else settings)
    except ValidationError as error:
        fault = describe(error) if error.errors()[0]["loc"] else "it holds no settings"
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # Their text may quote a secret.
        mark = getattr(error, "problem_mark", None)
        fault = f"line {mark.line + 1} is not YAML" if mark else "it is not YAML"
    raise PodcourierError(f"{path} is not a kubeconfig: {fault}. Give the file that kubectl uses.")


def _read_files(path: Path) -> dict[Path, Kubeconfig]:
    """`path` is one file, or several with a colon between them."""
    names = [str(path)] if os.path.exists(path) else list(filter(None, str(path).split(os.pathsep)))
    files = [Path(os.path.expanduser(name)).absolute() for name in names]
    present = [file for file in files if not _is_missing(file)]
    return {file: _parse(file, may_be_empty=len(present) > 1) for file in present or files or [path]}


def _is_missing(file: Path) -> bool:
    """A file that may not be looked at is not missing: skipping it could choose another cluster."""
    try:
        file.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _merged(configs: dict[Path, Kubeconfig], kind: str) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for file, config in configs.items():
        for section in getattr(config, f"{kind}s"):
            entries.setdefault(section.name, _Entry(section, file))
    return entries


def _find(configs: dict[Path, Kubeconfig], kind: str, name: str) -> _Entry:
    entries = _merged(configs, kind)
    if name in entries:
        return entries[name]
    fault = f"has no {kind} {name!r}" if name else f"chooses no {kind}"
    cure = f"Choose one of: {', '.join(entries)}." if entries else "Add one."
    raise PodcourierError(f"{os.pathsep.join(map(str, configs))} {fault}. {cure}")


def _from_service_account() -> ClusterAccess:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise PodcourierError("This is not a pod: KUBERNETES_SERVICE_HOST is not set. Give a kubeconfig.")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server=server, certificate_authority="ca.crt")
    return ClusterAccess(cluster, User.model_validate({"tokenFile": "token"}), SERVICE_ACCOUNT)


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def load_access(path: Path | None, context: str | None = None) -> ClusterAccess:
    """With no path, uses the service account of the pod that this runs in. Connects to nothing."""
    if path is None:
        return _from_service_account()
    configs = _read_files(path)
    contexts = list(_merged(configs, "context"))
    current = next((config.current_context for config in configs.values() if config.current_context), "")
    only = contexts[0] if len(contexts) == 1 else ""
    found, context_file = _find(configs, "context", context or current or only)
    chosen = found.context
    found, cluster_file = _find(configs, "cluster", chosen.cluster)
    cluster = found.cluster
    found, user_file = _find(configs, "user", chosen.user) if chosen.user else (NamedSection(), context_file)
    user = found.user
    if cluster.certificate_authority:
        cluster.certificate_authority = str(
            cluster_file.parent / os.path.expanduser(cluster.certificate_authority)
        )
    access = ClusterAccess(cluster, user, user_file.parent)
    if not _is_url(access.server):
        raise PodcourierError(
            f"{cluster_file} gives {chosen.cluster!r} no usable server. Write https://HOST:PORT."
        )
    if access.proxy_url and not _is_url(access.proxy_url):
        raise PodcourierError(
            f"{cluster_file} has a proxy-url that is not http:// or https://. Use an HTTP proxy."
        )
    if user.as_groups or (user.auth_provider.name and "id-token" not in user.auth_provider.config):
        feature = "as-groups" if user.as_groups else f"the auth-provider {user.auth_provider.name}"
        raise PodcourierError(
            f"{user_file} uses {feature}, which is not supported. Use a token or an exec plugin."
        )
    return access
