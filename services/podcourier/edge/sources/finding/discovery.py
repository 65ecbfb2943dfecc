"""Finds what runs containers on this machine, for an edge that was given no --source."""

import contextlib
import os
from collections.abc import Iterable
from importlib.util import find_spec

from podcourier.edge.sources.calls.http_client import HttpClient
from podcourier.edge.sources.docker import PODMAN_HEADER
from podcourier.edge.sources.finding import default_paths
from podcourier.edge.sources.finding.engine_address import engine_sockets
from podcourier.edge.sources.finding.specs import open_source
from podcourier.edge.sources.settings import KINDS, SourceSettings
from podcourier.edge.sources.source import SourceError
from podcourier.errors import MissingExtra, PodcourierError
from podcourier_schemas.kubernetes import Json


def _is_readable(spec: str, settings: SourceSettings) -> bool:
    with contextlib.closing(open_source(spec, settings)) as source, contextlib.suppress(SourceError):
        source.read()
        return True
    return False


def _runtimes_of(records: Iterable[Json]) -> set[str]:
    """A container's id starts with its runtime's name."""
    return {
        str(container.get("containerID")).partition("://")[0]
        for record in records
        for container in record["Status"].get("containerStatuses") or ()
    }


def _may_be_podman(path: str, settings: SourceSettings) -> bool:
    try:
        with contextlib.closing(HttpClient(path, settings.timeout).open("/_ping")) as reply:
            return PODMAN_HEADER in reply.headers
    except SourceError:
        return True


def _engine_socket(engine: str) -> str | None:
    """A socket that the user chose counts even if it cannot be seen, so that reading it gives the cause."""
    paths = engine_sockets(engine)
    return (
        paths[0]
        if len(paths) == 1 and default_paths.is_forbidden(paths[0])
        else default_paths.first_present(paths)
    )


def _engines(settings: SourceSettings, used_before: set[str]) -> list[str]:
    """Includes an engine that the last run used but has no socket yet, or its pods would count as removed."""
    sockets = {engine: _engine_socket(engine) for engine in ("docker", "podman")}
    # Docker's socket may be a link to Podman's.
    found = {os.path.realpath(path): f"{engine}:{path}" for engine, path in sockets.items() if path}
    not_started = [engine for engine, path in sockets.items() if engine in used_before and not path]
    if "podman" in not_started and sockets["docker"] and _may_be_podman(sockets["docker"], settings):
        not_started.remove("podman")
    return [*found.values(), *not_started]


def _kubernetes(settings: SourceSettings, has_engine: bool) -> list[str]:
    if default_paths.in_a_pod():
        return ["kubernetes"]
    if kubeconfig := default_paths.first_present(default_paths.SITE_KUBECONFIGS):
        return [f"kubernetes:{kubeconfig}"]
    has_kubelet = os.path.isdir("/var/lib/kubelet")
    # Docker has a containerd too, which runs no pods.
    sockets = [
        path for path in default_paths.CRI_SOCKETS if os.path.exists(path) and (has_kubelet or not has_engine)
    ]
    kubelet = f"kubelet:{default_paths.READ_ONLY_KUBELET}"
    found = [kubelet] if has_kubelet and _is_readable(kubelet, settings) else []
    if not sockets:
        return found
    if not find_spec("cri_api"):
        if found:
            return found
        raise MissingExtra("cri", f"Reading {sockets[0]}")
    runtimes = [f"cri:{path}" for path in sockets]
    if len(runtimes) > 1:
        runtimes = [spec for spec in runtimes if _is_readable(spec, settings)] or runtimes[-1:]
    if not found and os.path.isdir(default_paths.STATIC_MANIFESTS):
        found = [f"file:{default_paths.STATIC_MANIFESTS}"]
    return found + runtimes


def discover(settings: SourceSettings, known: Iterable[Json] = ()) -> tuple[str, ...]:
    """Returns --source values. `known` is the saved pods, whose runtime may still be starting after a boot."""
    used_before = _runtimes_of(known)
    engines = _engines(settings, used_before)
    kubernetes = _kubernetes(settings, bool(engines))
    if not kubernetes and (absent := used_before & {"containerd", "cri-o"}):
        raise PodcourierError(
            f"This site's pods ran on {min(absent)}, which has no socket now. Start it, or give a --source: {KINDS}."
        )
    if found := (*kubernetes, *engines):
        return found
    raise PodcourierError(
        f"Found no Docker, Podman, containerd, CRI-O, k3s or MicroK8s here. Start it, or give a --source: {KINDS}. "
        "Another user's rootless engine needs its socket, as in docker:/run/user/1000/docker.sock."
    )
