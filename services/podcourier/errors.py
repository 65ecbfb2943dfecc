"""Failures that a user can mend. The CLI prints them as one line, with no traceback."""


class PodcourierError(Exception):
    """Its text names the cause and the cure, and holds no secret."""

    exit_code = 1


class UsageError(PodcourierError):
    exit_code = 2


class NotDelivered(PodcourierError):
    exit_code = 75  # EX_TEMPFAIL


class MissingExtra(PodcourierError):
    def __init__(self, extra: str, needed_for: str) -> None:
        super().__init__(
            f"{needed_for} needs the `{extra}` extra, podcourier[{extra}]. "
            f"Install it from podcourier's checkout: pip install '.[{extra}]'"
        )
