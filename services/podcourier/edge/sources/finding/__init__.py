"""Finds the sources of a machine, and turns a value of --source into a source."""
