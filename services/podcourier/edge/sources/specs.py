"""From the text of --source to a source. Each kind is imported only when it is asked for."""

import os
import re
from pathlib import Path

from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import Source
from podcourier.errors import UsageError

_KINDS = "file:PATH, http(s)://…, kubelet[:URL], kubernetes[:KUBECONFIG], cri[:SOCKET], docker[:SOCKET] or podman[:SOCKET]"


def _path(text: str) -> Path:
    return Path(os.path.expanduser(re.sub("^(?:unix:)?//(?=/)|^unix:", "", text)))


def _file_source(place: str, settings: SourceSettings) -> Source:
    from podcourier.edge.sources.files import FileSource, PipeSource

    if not place:
        raise UsageError("The source file: needs a path, as in file:pods.json.")
    path = _path("/dev/stdin" if place == "-" else place)
    is_pipe = re.fullmatch(r"/dev/stdin|/(?:dev|proc/self)/fd/\d+", str(path))
    return PipeSource(path, settings) if is_pipe else FileSource(path, settings)


def open_source(spec: str, settings: SourceSettings) -> Source:
    """Raises for what is wrong with the text. Whether the source answers shows only when it is read."""
    kind, _, place = spec.partition(":")
    match kind.lower():
        case "file":
            return _file_source(place, settings)
    if spec == "-" or os.path.exists(spec) or (not place and re.search(r"[./]", spec)):
        return _file_source(spec, settings)
    raise UsageError(f"{kind!r} is not a kind of source. Use {_KINDS}.")
