"""The name under which an edge reports."""

import os
import socket
from pathlib import Path

from podcourier.errors import UsageError
from podcourier.link.credentials import read_text
from podcourier_schemas.names import NODE_RULE, is_node_name

_HOST_NAME_VARIABLE = "PODCOURIER_HOST_NAME"


def _in_container() -> bool:
    marker_files = ("/.dockerenv", "/run/.containerenv")
    return "KUBERNETES_SERVICE_HOST" in os.environ or any(Path(path).exists() for path in marker_files)


def _host_name() -> str:
    """A container is told its host's name in a variable: the name itself, or the path of a file that holds it."""
    told = os.environ.get(_HOST_NAME_VARIABLE, "").strip()
    if not told and _in_container():
        raise UsageError("A container's host name changes, so it cannot name the node. Give --node.")
    return read_text(Path(told), "host name") if told.startswith("/") else told or socket.gethostname()


def node_name(given: str | None) -> str:
    name = (_host_name() if given is None else given).strip().lower()
    if not is_node_name(name):
        raise UsageError(f"{name!r} cannot name a node. Give --node {NODE_RULE}.")
    return name
