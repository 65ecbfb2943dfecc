"""Where a site's pods are read from. `source.py` has the interface, and `specs.py` picks by name."""
