"""Text for a terminal, or for a pipe."""

import os
import sys


def printable(text: str) -> str:
    """Escape control characters, so that text can neither move the cursor nor fake a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_lines(text: str) -> str:
    """As `printable`, but lines and tabs stay. Each line ends with a line feed."""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return "".join("\t".join(map(printable, line.split("\t"))) + "\n" for line in lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: list[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def discard_stdout() -> None:
    """Point stdout at /dev/null, or Python would flush it again at exit and print the error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
