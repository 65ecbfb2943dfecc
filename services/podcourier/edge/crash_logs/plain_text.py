"""Turns whatever a container printed into text that is harmless in a terminal, a database and a page."""

import re

from podcourier.text.terminal import printable

# Colours and cursor moves, titles and links, and the choice of a character set. Any other escape is spelled out.
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-2AB])")
_LINE_END = re.compile(r"\r\r?\n|\r")
_NOT_ASCII_TEXT = re.compile(r"[^\t\n -~]+")


def plain_text(data: bytes) -> str:
    text = _ESCAPE_SEQUENCE.sub("", data.decode(errors="backslashreplace"))
    return _NOT_ASCII_TEXT.sub(lambda found: printable(found[0]), _LINE_END.sub("\n", text))
