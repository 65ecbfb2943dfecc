"""Finds the secrets in a text, as spans. Every pattern here takes linear time, whatever a container prints."""

import base64
import html
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from podcourier.edge.crash_logs.plain_text import plain_text
from podcourier.edge.sources.output.reader import Environment

Span = tuple[int, int]

_SHORTEST_SECRET = 4  # A shorter value is all over any log, and hiding it there would give it away.
_SHORTEST_PART = 6
_SECRET_NAME = re.compile(
    r"(?<!BY)(?<!COM)PASS(?!ENGER|IVE)|PSWD|SECRET|(?<!MAX_)TOKEN(?!IZ)|CRED|PRIVATE|AUTH(?!OR(?!IZ))"
    r"|BEARER|COOKIE|SIGNATURE|WEBHOOK|CONN(?:ECTION)?_?STR"
    r"|(?:KEYS?|(?<!^OLD)(?<=.)PWD)(?![A-Z])|(?<![A-Z])(?:PW|PIN|PAT|PSK|SALT|DSN|JWT|OTP)(?![A-Z])"
)
# Kubernetes gives each container such variables for every Service, as AUTH_SERVICE_HOST for one named auth.
_NAMES_A_SETTING = re.compile(
    r"_(?:HOST|PORT|ADDR|PROTO|TCP|UDP|METHOD|MODE|TYPE|TTL|TIMEOUT)$|_SERVICE_PORT_"
)
_NAMES_A_FILE = re.compile(r"_(?:FILE|PATH|DIR|SOCK)$")
_FILE = re.compile(r"/run/secrets/[\w./-]+|/[\w./-]+\.(?:pem|key|crt|json|p12|jks)")
_PERCENT_CODE = re.compile(r"%[0-9A-F]{2}")
_GO_JSON = str.maketrans({"&": r"\u0026", "<": r"\u003c", ">": r"\u003e"})
_SWITCHES = ("true", "false", "none", "null", "enabled", "disabled")
# Each pattern's group is the secret.
_IN_URL = re.compile(r""":\\?/\\?/[^\s/:"]{0,256}:(?!\d{1,5}[/?,])([^\s"]{1,512})@""")
_SHAPES = (
    _IN_URL,
    re.compile(r"://([\w-]{20,256})@"),  # A token in place of a user.
    re.compile(r"""(?i)(?:passw(?:or)?d|secret|token|api_?key)=(?!=)("[^"\n]{1,512}"|[^\s&;"]+)"""),
    re.compile(r"""(?i)(?:passw(?:or)?d|secret|token|api_?key)": ?"((?:[^"\\\n]|\\.){1,512})"""),  # In JSON.
    re.compile(
        r"""(?i)\bbearer(?:[ \t]+|%20)(?!(?:tokens?|auth[a-z]*|realm|error)\b(?![-.]\w))([^\s"',;]+)"""
    ),
    re.compile(r"""(?i)\bauthorization[\\"':= \[]{1,8}(?:basic|token) +([^\s"',;]+)"""),
    re.compile(r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"),  # A JSON Web Token.
)
_KEY_MARKER = re.compile(r"-{4,5} ?(BEGIN|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)? ?-{4,5}")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{16}|Proc-Type:|DEK-Info:|^\s*$|^[A-Za-z0-9+/=]+$")


def _looks_secret(name: str, value: str) -> bool:
    """An address or a file's path is left, since it is often the cause of the crash."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper()
    if not _SECRET_NAME.search(name) or _NAMES_A_SETTING.search(name) or value.lower() in _SWITCHES:
        return False
    return not (value.startswith("/") and (_NAMES_A_FILE.search(name) or _FILE.fullmatch(value)))


def _secret_values(environment: Environment) -> Iterator[str]:
    for name, value in environment:
        if _looks_secret(name, value):
            yield value
        for password in _IN_URL.findall(value):
            yield from (password, unquote(password))


def _printed_forms(value: str) -> Iterator[str]:
    """Each way in which a program is likely to print it. Languages differ in which characters they escape."""
    raw = value.encode(errors="replace")
    yield plain_text(raw)
    yield from plain_text(raw).split("\n")  # A logger may put a prefix on each line.
    yield base64.b64encode(raw).decode().rstrip("=")
    yield from (repr(value)[1:-1], repr(raw)[2:-1], html.escape(value))
    yield from (value.replace("'", quoted) for quoted in (r"'\''", "'\"'\"'"))  # As `sh -x` prints it.
    for unescaped in ("", "/", "*", "!'()*", "$&+,;="):
        in_url = quote(raw, safe=unescaped)
        yield from (
            in_url,
            in_url.replace("%20", "+"),
            _PERCENT_CODE.sub(lambda code: code[0].lower(), in_url),
        )
    for only_ascii in (True, False):
        in_json = json.dumps(value, ensure_ascii=only_ascii)[1:-1]
        yield from (in_json, in_json.replace("/", r"\/"), in_json.translate(_GO_JSON))
        yield json.dumps(in_json, ensure_ascii=False)[1:-1]  # A JSON body in a JSON log line.


def _secrets_in(environment: Environment) -> set[str]:
    values = {value.strip() for value in _secret_values(environment)}
    forms = {form for value in values if len(value) >= _SHORTEST_SECRET for form in _printed_forms(value)}
    return {form.strip() for form in forms if len(form.strip()) >= _SHORTEST_SECRET}


def _spans_of(secret: str, text: str) -> Iterator[Span]:
    start = text.find(secret)
    while start >= 0:
        yield start, start + len(secret)
        start = text.find(secret, start + len(secret))
    # The output may stop in the middle of it.
    end = len(text.rstrip())
    start = text.find(secret[:_SHORTEST_PART], max(end - len(secret), 0))
    while start >= 0 and not secret.startswith(text[start:end]):
        start = text.find(secret[:_SHORTEST_PART], start + 1)
    if start >= 0:
        yield start, end


def _length_of_key(lines: list[str]) -> int:
    """How far a key reaches from its one marker. `lines` lead away from it, starting with the rest of its line."""
    count = min(2, len(lines))  # The last line of a key may be too short to tell.
    while count < len(lines) and _KEY_LINE.search(lines[count]):
        count += 1
    return len("\n".join(lines[:count]))


def _private_keys(text: str) -> Iterator[Span]:
    """A key may lack either marker: the log starts after its BEGIN, or the run ended before its END."""
    markers = list(_KEY_MARKER.finditer(text))
    for before, marker, after in zip([None, *markers], markers, [*markers[1:], None], strict=False):
        if marker[1] == "END" and before and before[1] == "BEGIN":
            yield before.start(), marker.end()
        elif marker[1] == "END":
            lines = text[before.end() if before else 0 : marker.start()].split("\n")
            yield marker.start() - _length_of_key(lines[::-1]), marker.end()
        elif not after or after[1] == "BEGIN":
            lines = text[marker.end() : after.start() if after else None].split("\n")
            yield marker.start(), marker.end() + _length_of_key(lines)


def secret_spans(text: str, environment: Environment) -> list[Span]:
    return [
        *(span for secret in _secrets_in(environment) for span in _spans_of(secret, text)),
        *(found.span(1) for shape in _SHAPES for found in shape.finditer(text)),
        *_private_keys(text),
    ]
