"""Where an API server is and how to log in to it: from a kubeconfig, or a pod's service account.

The edge uses this too, so it uses no Kubernetes client library: the smallest takes 18 MB of memory.
"""

from podcourier.kubeconfig.access import ClusterAccess
from podcourier.kubeconfig.loading import load_access

__all__ = ["ClusterAccess", "load_access"]
