"""What the forwarder knows of the store and the cluster, and its queues of work."""
