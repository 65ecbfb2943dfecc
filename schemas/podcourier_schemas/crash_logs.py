"""The rules for a crash's log that the edge and the cloud share."""

import hashlib

from podcourier_schemas.limits import LOG_BYTES, LOG_LINES

_NO_LOG = "(no log: "


def last_lines(text: str, most_bytes: int = LOG_BYTES) -> str:
    """The end of the text, within the limits. A line is cut only if the lines after it fill at most half."""
    end = text[-most_bytes - 1 :].encode(errors="replace")
    if len(end) > most_bytes:
        end = end[-most_bytes - 1 :]
        whole_lines = end.partition(b"\n")[2]
        end = whole_lines if len(whole_lines.strip()) > most_bytes // 2 else end[1:]
    kept = end.decode(errors="ignore")  # The cut may have split a character.
    return "\n".join(kept.split("\n")[-LOG_LINES - kept.endswith("\n") :])


def digest_of(text: str) -> str:
    """How a repeat refers to a text that was sent before."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def no_log(why: str) -> str:
    """What `crashes.log` holds in place of the lines."""
    return f"{_NO_LOG}{why})"


def why_missing(log: str) -> str | None:
    """The reverse of `no_log`. None if these are a container's lines."""
    is_note = log.startswith(_NO_LOG) and log.endswith(")") and "\n" not in log
    return log[len(_NO_LOG) : -1] if is_note else None


def as_lines(text: str) -> str:
    """What `crashes.log` holds for a container's text. A line feed keeps it from passing for a `no_log`."""
    return text if why_missing(text) is None else f"{text}\n"
