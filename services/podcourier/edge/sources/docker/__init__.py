"""The `docker` and `podman` sources."""

from podcourier.edge.sources.docker.api import PODMAN_HEADER
from podcourier.edge.sources.docker.source import DockerSource

__all__ = ["PODMAN_HEADER", "DockerSource"]
