"""Reads a site's pods. `source.py` has the interface, which each kind of source implements."""
