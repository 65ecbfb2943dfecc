"""Settings for the whole process that keep an edge's memory small."""

import ctypes
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# Beautiful Soup imports each of these that is installed, and needs none to decode a file. They take 3 MB or more.
_UNUSED = ("cchardet", "chardet", "charset_normalizer", "html5lib", "lxml", "soupsieve")
_M_MMAP_THRESHOLD, _GLIBC_DEFAULT = -3, 128 * 1024


@contextmanager
def small_process() -> Iterator[None]:
    # Unless this is set, glibc raises it when it frees a large buffer, and then keeps such buffers: 1 MB.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _GLIBC_DEFAULT)
    blocked = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]  # None makes an import fail.
    warnings.filterwarnings("ignore", "The soupsieve package is not installed")
    try:
        yield
    finally:
        for name in blocked:
            del sys.modules[name]
