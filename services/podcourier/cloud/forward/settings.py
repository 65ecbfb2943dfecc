"""The forwarder's settings. They have their own module so that the CLI need not import the forwarder."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_MIRROR_NAMESPACE = "podcourier"
DEFAULT_RATE = 500.0


@dataclass(frozen=True)
class ForwardSettings:
    kubeconfig: Path | None  # None: the service account of the pod that this runs in.
    context: str | None = None
    create_nodes: bool = False
    mirror_namespace: str = DEFAULT_MIRROR_NAMESPACE
    keep_namespaces: bool = False
    dry_run: bool = False
    rate: float = DEFAULT_RATE  # Writes a second. Lease renewals do not count.
