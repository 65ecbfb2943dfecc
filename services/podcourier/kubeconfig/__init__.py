"""Where an API server is and how to log in to it: from a kubeconfig, or a pod's service account.

The edge uses this too, so it loads no Kubernetes library: the smallest costs 18 MB.
"""

from podcourier.kubeconfig.access import ClusterAccess
from podcourier.kubeconfig.loading import load_access

__all__ = ["ClusterAccess", "load_access"]
