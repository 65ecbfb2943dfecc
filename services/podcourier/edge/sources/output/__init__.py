"""Reads what a container printed, from each kind of source. Only `--crash-logs` imports this."""
