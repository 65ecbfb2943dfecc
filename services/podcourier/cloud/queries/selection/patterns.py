"""Names with *, as the rules and silences write them."""

from fnmatch import fnmatchcase


def fits(name: str, pattern: str) -> bool:
    """Only * is special."""
    if "*" not in pattern:
        return name == pattern
    return pattern == "*" or fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
