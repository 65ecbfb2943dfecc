"""The name under which an edge reports."""

import os
import socket
from pathlib import Path

from podcourier.errors import UsageError
from podcourier_schemas.names import NODE_RULE, is_node_name


def _in_container() -> bool:
    marker_files = ("/.dockerenv", "/run/.containerenv")
    return "KUBERNETES_SERVICE_HOST" in os.environ or any(Path(path).exists() for path in marker_files)


def node_name(given: str | None) -> str:
    if given is None and _in_container():
        raise UsageError("A container's host name changes, so it cannot name the node. Give --node.")
    name = (socket.gethostname() if given is None else given).strip().lower()
    if not is_node_name(name):
        raise UsageError(f"{name!r} cannot name a node. Give --node {NODE_RULE}.")
    return name
