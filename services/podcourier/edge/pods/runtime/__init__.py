"""From what a container runtime says to a Kubernetes PodStatus. Nothing here does I/O."""
