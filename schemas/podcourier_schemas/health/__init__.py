"""How a pod is judged, at the edge and in the cloud alike. No I/O, and not part of the public interface."""

from podcourier_schemas.health.own import PodHealth, pod_health
from podcourier_schemas.health.traits import Traits

__all__ = ["PodHealth", "Traits", "pod_health"]
