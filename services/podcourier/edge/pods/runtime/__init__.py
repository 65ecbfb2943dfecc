"""Derives a Kubernetes PodStatus from a container runtime's containers. No I/O."""
