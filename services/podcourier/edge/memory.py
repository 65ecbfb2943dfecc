"""Settings for the whole process that keep an edge's memory small. They must precede its imports."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

# Libraries import these whether or not they are used, and an edge uses none: 4 MB in all.
# Importing one of these raises ImportError, which shutil and Beautiful Soup expect.
_ABSENT = ("bz2", "lzma", "cchardet", "chardet", "charset_normalizer", "html5lib", "lxml")
# These are empty modules, since Beautiful Soup would warn without the first, and grpc fail without the second.
_EMPTY = ("soupsieve", "grpc.aio")
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def _tune_malloc() -> None:
    # Python can be built without ctypes, and macOS and musl have no `mallopt`.
    with suppress(ImportError, AttributeError):
        import ctypes

        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 128 * 1024)  # By default it rises, and freed buffers are then kept.
        mallopt(_M_ARENA_MAX, 1)  # By default each thread keeps freed memory of its own.


@contextmanager
def small_process() -> Iterator[None]:
    """The stubs are removed at the end, for a caller that goes on to other work."""
    _tune_malloc()
    stubs: dict[str, Any] = dict.fromkeys(_ABSENT) | {name: ModuleType(name) for name in _EMPTY}
    stubs = {name: stub for name, stub in stubs.items() if name not in sys.modules}
    sys.modules.update(stubs)
    try:
        yield
    finally:
        for name in stubs:
            del sys.modules[name]
