"""Turns a file that a person saved into text. Pod files, kubeconfigs, passwords and the rest all use this.

The standard library does it alone. Libraries for this job load any statistical detector that is installed, such as
the one that the extra `notify` brings: it misreads short passwords, and costs the edge memory.
"""

import codecs
import contextlib
import json


def decode_saved(saved: bytes) -> str:
    """Reads UTF-8, UTF-16 and UTF-32, with or without a BOM, and anything else as Windows-1252."""
    unicode = json.detect_encoding(saved)
    with contextlib.suppress(UnicodeDecodeError):
        return saved.decode(unicode)
    with contextlib.suppress(UnicodeDecodeError):
        return saved.removeprefix(codecs.BOM_UTF8).decode("cp1252")
    return saved.decode(unicode, "replace")
