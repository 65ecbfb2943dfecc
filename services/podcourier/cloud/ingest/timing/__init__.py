"""When things happened at a site, on the cloud's clock. No I/O; times are Unix milliseconds."""
