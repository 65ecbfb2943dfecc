"""The read model: the queries by subject, and one `Filter` for the CLI, the API, the metrics and `lookup`."""
