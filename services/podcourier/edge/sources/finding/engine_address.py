"""The socket of Docker or Podman, as the engine's own client would choose it."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from podcourier.edge.sources.source import field
from podcourier.errors import UsageError
from podcourier.text.saved_text import decode_saved


def _read_json(path: Path) -> Any:
    """None for a file that cannot be read: Docker's client also carries on without its settings."""
    try:
        return json.loads(decode_saved(path.read_bytes()))
    except (OSError, ValueError, RecursionError):
        return None


def _docker_context() -> tuple[str, str] | None:
    folder = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    name = os.environ.get("DOCKER_CONTEXT") or field(
        _read_json(folder / "config.json"), "currentContext", str
    )
    if name in ("", "default"):
        return None
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    if address := field(
        _read_json(folder / "contexts/meta" / digest / "meta.json"), "Endpoints.docker.Host", str
    ):
        return f"The Docker context {name!r}", address
    raise UsageError(
        f"The Docker context {name!r} is not in {folder}. Choose another with `docker context use`, "
        "or give the socket as the source, as in docker:/run/docker.sock."
    )


def _chosen_address(engine: str) -> tuple[str, str] | None:
    """What names the engine's address, and that address."""
    variable = "DOCKER_HOST" if engine == "docker" else "CONTAINER_HOST"
    if address := os.environ.get(variable, "").strip():
        return variable, address
    return _docker_context() if engine == "docker" else None


def engine_sockets(engine: str) -> list[str]:
    """The socket that the user has chosen, else the user's rootless one and the system's."""
    if chosen := _chosen_address(engine):
        origin, address = chosen
        if address.startswith(("unix:", "/")):
            if path := address.removeprefix("unix:").removeprefix("//"):
                return [path]
        else:  # The address is not quoted, since it may hold a password.
            raise UsageError(
                f"{origin} names an engine on the network, and podcourier reads one only through its Unix socket. "
                f"Run the agent on that engine's machine, or give this one's socket as the source: {engine}:PATH."
            )
    name = "docker.sock" if engine == "docker" else "podman/podman.sock"
    runtime_dir = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.geteuid()}")
    return [*filter(os.path.exists, [f"{runtime_dir}/{name}"]), f"/run/{name}", f"/var/run/{name}"]
