"""Reads a site's pods. `source.py` has the interface, and `specs.py` turns --source into a source."""
