"""The read model: one module for each subject, and one `Filter` for the CLI, the API, the metrics and `lookup`."""
