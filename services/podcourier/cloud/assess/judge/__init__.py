"""The assessor's decisions. There is no I/O here, and times are Unix milliseconds on the cloud's clock."""
