"""Turns a value of --source into a Source. Each kind is imported on demand, to save memory."""

import os
import re
from pathlib import Path

from podcourier.edge.sources.finding import default_paths
from podcourier.edge.sources.finding.engine_address import engine_sockets
from podcourier.edge.sources.settings import KINDS, SourceSettings
from podcourier.edge.sources.source import Source
from podcourier.errors import MissingExtra, UsageError


def _path(text: str) -> Path:
    return Path(os.path.expanduser(re.sub("^(?:unix:)?//(?=/)|^unix:", "", text)))


def _file_source(location: str, settings: SourceSettings) -> Source:
    from podcourier.edge.sources.files import FileSource, PipeSource

    if not location:
        raise UsageError("The source file: needs a path, as in file:pods.json.")
    path = _path("/dev/stdin" if location == "-" else location)
    is_pipe = re.fullmatch(r"/dev/stdin|/(?:dev|proc/self)/fd/\d+", str(path))
    return PipeSource(path, settings) if is_pipe else FileSource(path, settings)


def _url_source(text: str, settings: SourceSettings, is_kubelet: bool) -> Source:
    from podcourier.edge.sources.urls import KubeletSource, UrlSource, parsed_url

    if is_kubelet and "://" not in text:
        text = f"{'https' if re.search(':10250(/|$)', text) else 'http'}://{text}"
    url = parsed_url(text)
    is_kubelet = is_kubelet or (url.port in default_paths.KUBELET_PORTS and url.path == "/pods")
    return (KubeletSource if is_kubelet else UrlSource)(url, settings)


def _socket(location: str, usual: list[str]) -> str:
    if re.match("(?!unix:)[a-z]+://", location):
        raise UsageError(
            "A runtime is read through its Unix socket. Give a path, as in docker:/run/docker.sock."
        )
    return str(_path(location)) if location else default_paths.first_present(usual) or usual[0]


def _cri_source(location: str, settings: SourceSettings) -> Source:
    try:
        from podcourier.edge.sources.cri.source import CriSource
    except ModuleNotFoundError:
        raise MissingExtra("cri", "The cri source") from None
    return CriSource(_socket(location, default_paths.CRI_SOCKETS), settings)


def open_source(spec: str, settings: SourceSettings) -> Source:
    """Raises UsageError for a malformed `spec`. Connects to nothing until the source is read."""
    kind, _, location = spec.partition(":")
    match kind := kind.lower():
        case "file":
            return _file_source(location, settings)
        case "http" | "https":
            return _url_source(spec, settings, is_kubelet=False)
        case "kubelet":
            return _url_source(location or default_paths.READ_ONLY_KUBELET, settings, is_kubelet=True)
        case "cri":
            return _cri_source(location, settings)
        case "docker" | "podman":
            from podcourier.edge.sources.docker import DockerSource

            return DockerSource(kind, _socket(location, [] if location else engine_sockets(kind)), settings)
        case "kubernetes":
            from podcourier.edge.sources.kubernetes import KubernetesSource

            kubeconfig = _path(location) if location else default_paths.usual_kubeconfig()
            return KubernetesSource(kubeconfig, settings)
    if spec == "-" or os.path.exists(spec) or (not location and re.search(r"[./]", spec)):
        return _file_source(spec, settings)
    raise UsageError(f"{kind!r} is not a kind of source. Use {KINDS}.")
