"""What to write next to the cluster. No I/O."""
