"""Merges the sources' readings into one record for each pod, and finds what changed. No I/O."""
