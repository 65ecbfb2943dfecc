"""Text files as people save them."""

import codecs


def decode_saved(saved: bytes, errors: str = "strict") -> str:
    """UTF-8 with or without a BOM, or UTF-16 as PowerShell writes it."""
    is_utf16 = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return saved.decode("utf-16" if is_utf16 else "utf-8-sig", errors)
