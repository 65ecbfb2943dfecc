"""Finds the cluster and the user in a kubeconfig, or in a pod's service account."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from pydantic import ValidationError

from podcourier.errors import PodcourierError
from podcourier.kubeconfig.access import ClusterAccess, read_text
from podcourier.kubeconfig.sections import Cluster, Kubeconfig, NamedSection, User
from podcourier_schemas.messages import describe

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def _parse(path: Path) -> Kubeconfig:
    try:
        return Kubeconfig.model_validate(yaml.safe_load(read_text(path, "kubeconfig")))
    except ValidationError as error:
        fault = describe(error) if error.errors()[0]["loc"] else "it holds no settings"
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # Their text may quote a secret.
        mark = getattr(error, "problem_mark", None)
        fault = f"line {mark.line + 1} is not YAML" if mark else "it is not YAML"
    raise PodcourierError(f"{path} is not a kubeconfig: {fault}. Give the file that kubectl uses.")


def _find(sections: list[NamedSection], name: str, kind: str, path: Path) -> NamedSection:
    for section in sections:
        if section.name == name:
            return section
    fault = f"has no {kind} {name!r}" if name else f"chooses no {kind}"
    choices = ", ".join(section.name for section in sections)
    raise PodcourierError(f"{path} {fault}. " + (f"Choose one of: {choices}." if choices else "Add one."))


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
    path = Path(os.path.expanduser(path)).absolute()
    config = _parse(path)
    only = config.contexts[0].name if len(config.contexts) == 1 else ""
    chosen = _find(config.contexts, context or config.current_context or only, "context", path).context
    cluster = _find(config.clusters, chosen.cluster, "cluster", path).cluster
    user = (_find(config.users, chosen.user, "user", path) if chosen.user else NamedSection()).user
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
