"""Whether an image has been rolled out: what is read of each site, and the verdict on it."""
