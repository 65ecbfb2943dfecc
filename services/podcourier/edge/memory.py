"""Settings for the whole process that keep an edge's memory small. They must precede its imports."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

# Libraries import these whether or not they are used, and an edge uses none: 4 MB in all.
# The first are optional to shutil and Beautiful Soup. The others must be there, and may be empty.
_ABSENT = ("bz2", "lzma", "cchardet", "chardet", "charset_normalizer", "html5lib", "lxml")
_EMPTY = ("soupsieve", "grpc.aio")
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


@contextmanager
def small_process() -> Iterator[None]:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # Only glibc has it.
        mallopt(_M_MMAP_THRESHOLD, 128 * 1024)  # By default it rises, and freed buffers are then kept.
        mallopt(_M_ARENA_MAX, 1)  # By default each thread keeps freed memory of its own.
    stubs: dict[str, Any] = dict.fromkeys(_ABSENT) | {name: ModuleType(name) for name in _EMPTY}
    stubs = {name: stub for name, stub in stubs.items() if name not in sys.modules}
    sys.modules.update(stubs)
    try:
        yield
    finally:
        for name in stubs:
            del sys.modules[name]
