"""Where runtimes and small clusters usually keep their sockets and kubeconfigs."""

import os
from pathlib import Path

READ_ONLY_KUBELET = "http://127.0.0.1:10255"
KUBELET_PORTS = (10250, 10255)
STATIC_MANIFESTS = "/etc/kubernetes/manifests"
CRI_SOCKETS = [
    "/run/containerd/containerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/crio/crio.sock",
]
SITE_KUBECONFIGS = [
    "/etc/rancher/k3s/k3s.yaml",
    "/etc/rancher/rke2/rke2.yaml",
    "/var/snap/microk8s/current/credentials/client.config",
    "/var/lib/k0s/pki/admin.conf",
]


def first_present(paths: list[str]) -> str | None:
    return next(filter(os.path.exists, paths), None)


def is_forbidden(path: str) -> bool:
    """Whether a folder on the way is closed to us, so that the file may well exist."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def in_a_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def usual_kubeconfig() -> Path | None:
    """The kubeconfig for `--source kubernetes` with no path. None means this pod's service account."""
    named = os.environ.get("KUBECONFIG", "").strip(os.pathsep)  # `load_access` merges its files.
    if in_a_pod() and not named:
        return None
    return Path(named or first_present(SITE_KUBECONFIGS) or os.path.expanduser("~/.kube/config"))
