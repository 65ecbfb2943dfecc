"""Makes a container's output fit to leave the site: plain text, then redacted, and only then cut.

Every rule finds spans in the same text, and they are replaced together. So no rule hides from another what it
would have matched.
"""

import json
import subprocess
import sys
from collections.abc import Sequence

from podcourier.edge.crash_logs.plain_text import plain_text
from podcourier.edge.crash_logs.secrets import Span, secret_spans
from podcourier.edge.sources.output.reader import BYTES_READ, NoLog, Output
from podcourier_schemas.crash_logs import last_lines
from podcourier_schemas.limits import CHECK_OUTPUT_LENGTH

REDACTED = "[redacted]"
_LONGEST_FRAGMENT = BYTES_READ // 2
_MATCHER = """
import json, re, sys
patterns, text = json.load(sys.stdin)
json.dump([found.span() for each in patterns for found in re.finditer(each, text, re.M) if found[0]], sys.stdout)
"""


def _pattern_spans(text: str, patterns: Sequence[str], timeout: float) -> list[Span]:
    """`re` holds the interpreter's lock and has no time-out, so --redact's patterns run in a process of their own."""
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _MATCHER],
            input=json.dumps([patterns, text]).encode(),
            capture_output=True,
            timeout=timeout,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise NoLog("a --redact pattern took too long on it. Simplify the pattern") from None
    except (OSError, subprocess.CalledProcessError):
        raise NoLog("the --redact patterns could not be run on it. Check the machine's memory") from None
    return [(start, end) for start, end in json.loads(done.stdout)]


def _redacted(output: Output, patterns: Sequence[str], timeout: float) -> str:
    text = plain_text(output.data)
    spans = secret_spans(text, output.environment)
    if patterns and text:
        spans += _pattern_spans(text, patterns, timeout)
    if len(output.data) >= BYTES_READ:  # It may start in the middle of a secret.
        spans.append((0, len(text[:_LONGEST_FRAGMENT].partition("\n")[0])))
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join(parts) + text[position:]


def crash_log_text(output: Output, patterns: Sequence[str], timeout: float) -> str:
    """Raises NoLog rather than return what a pattern has not seen."""
    return last_lines(_redacted(output, patterns, timeout).rstrip())


def check_output_text(output: Output, patterns: Sequence[str], timeout: float) -> str:
    """The end of it, since a tool such as curl prints its progress first and its error last."""
    line = " ".join(_redacted(output, patterns, timeout).split())
    return line if len(line) <= CHECK_OUTPUT_LENGTH else f"…{line[1 - CHECK_OUTPUT_LENGTH :]}"
