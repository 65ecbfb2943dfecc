"""Failures that a user can fix. The CLI prints them as one line, with no traceback."""


class PodcourierError(Exception):
    """The message must say what went wrong and how to fix it, and must not contain a secret."""

    exit_code = 1


class UsageError(PodcourierError):
    exit_code = 2


class NotDelivered(PodcourierError):
    exit_code = 75  # EX_TEMPFAIL


class Undecided(PodcourierError):
    exit_code = 75


class MissingExtra(PodcourierError):
    def __init__(self, extra: str, needed_for: str) -> None:
        super().__init__(
            f"{needed_for} needs the `{extra}` extra, podcourier[{extra}]. "
            f"Install it from podcourier's checkout: pip install '.[{extra}]'"
        )
