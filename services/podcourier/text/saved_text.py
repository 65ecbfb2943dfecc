"""Turns a file that a person saved into text. Pod files, kubeconfigs, passwords and the rest all use this."""

import json
import logging

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns about every empty file.


def decode_saved(saved: bytes) -> str:
    """Reads UTF-8, UTF-16 and UTF-32, with or without a BOM, and anything else as Windows-1252."""
    from bs4.dammit import UnicodeDammit  # 3 MB and 60 ms, which most commands do not need.

    # It tries these in order. Latin-1 takes any bytes, so no installed detector gets to guess by statistics.
    encodings = [json.detect_encoding(saved), "cp1252", "latin-1"]
    return UnicodeDammit(saved, user_encodings=encodings).unicode_markup or ""
