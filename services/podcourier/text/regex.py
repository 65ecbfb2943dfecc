"""A part of regular expressions that works on every supported Python."""


def repeated(pattern: str) -> str:
    """Zero or more of `pattern`, with no backtracking, and so in linear time and constant memory.

    Before Python 3.11.5, as on Debian 12, `(?:...)*+` keeps the text that its last, failed try consumed.
    With an empty alternative, no try fails.
    """
    return f"(?:{pattern}|)*+"
