"""The forwarder's settings. They have their own module so that the CLI need not import the forwarder."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from podcourier.cloud.forward.plan.addresses import LogEndpoint
from podcourier.cloud.forward.plan.names import dns_label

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
    allowed_namespaces: tuple[str, ...] = ()  # Those that are kept, with * for any text. Empty means all.
    log_endpoint: LogEndpoint | None = None  # The Nodes that we created point at it.

    def namespace_for(self, at_site: str) -> str:
        """Where the mirror of a pod goes that has this namespace at its site."""
        if not self.keep_namespaces:
            return self.mirror_namespace
        own = dns_label(at_site)
        is_allowed = any(fnmatchcase(own, pattern) for pattern in self.allowed_namespaces or ("*",))
        return own if is_allowed else self.mirror_namespace
