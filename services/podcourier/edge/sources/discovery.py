"""Finds what runs containers on this machine, for an edge that was given no --source."""

from podcourier.edge.sources.settings import SourceSettings
from podcourier.errors import UsageError


def discover(settings: SourceSettings) -> tuple[str, ...]:
    raise UsageError("Name a source with --source, as in --source file:pods.json.")
