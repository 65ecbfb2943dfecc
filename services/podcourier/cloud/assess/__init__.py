"""Judges workloads and nodes, by following the store."""
