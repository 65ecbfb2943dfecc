"""The decisions about incidents. There is no I/O here, and times are Unix milliseconds."""
