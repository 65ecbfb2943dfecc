"""What the sources share to call a runtime or a server: HTTP, parsing its replies, and retrying single calls."""
