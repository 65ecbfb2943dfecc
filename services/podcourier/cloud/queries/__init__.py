"""The read model: all that the CLI, the API, the metrics, the feed and the forwarder read of the store."""
