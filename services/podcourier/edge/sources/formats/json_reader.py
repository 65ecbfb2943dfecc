"""JSON as people save it: one value, JSON Lines or several in a row, with comments and trailing commas.

Only the outermost list is walked here. The standard decoder reads each value in it.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from podcourier.edge.sources.formats.parsed_object import BARE_LIST, ParsedObject
from podcourier.edge.sources.source import (
    OBJECT_VALUES,
    SOURCE_OBJECTS,
    TOO_DEEP,
    TOO_MANY_VALUES,
    SourceError,
)
from podcourier.text.regex import repeated
from podcourier_schemas.limits import KIB

_COMMENT = r"(?://|#)[^\r\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
_STRING = '"' + repeated(r'[^"\\]++|\\.') + '"?'
_GAP = repeated(rf"[\s\ufeff]++|{_COMMENT}")
_SKIP = re.compile(_GAP)
_BETWEEN_DOCUMENTS = re.compile(repeated(rf"[\s\ufeff,\x1e]++|---|\.\.\.|{_COMMENT}"))
_OPENED_LISTS = repeated(rf"\[{_GAP}")
_START = re.compile(rf'{_GAP}{_OPENED_LISTS}(?:\{{{_GAP}(?:["}}]|\Z)|\]|null{_GAP}[,\]])')
_NO_COMMENT = repeated(rf'[^"/#]++|{_STRING}|/(?![/*])')
_UP_TO_A_COMMENT = re.compile(f"({_NO_COMMENT})({_COMMENT}|)")
_NO_LAST_COMMA = repeated(rf'[^",]++|{_STRING}|,(?!\s*+[\]}}])')
_UP_TO_A_LAST_COMMA = re.compile(f"({_NO_LAST_COMMA})(,?)")
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_FIRST_WINDOW = 32 * KIB


def is_json(text: str) -> bool:
    return _START.match(text) is not None


def _blanked(match: re.Match[str]) -> str:
    breaks = match[2].count("\n")
    return match[1] + "\n" * breaks + " " * (len(match[2]) - breaks)


class _JsonCursor:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._line, self._line_at = 1, 0
        self._stripped = False

    def line(self) -> int:
        self._line += self._text.count("\n", self._line_at, self._at)
        self._line_at = self._at
        return self._line

    def peek(self, gap: re.Pattern[str] = _SKIP) -> str:
        if skipped := gap.match(self._text, self._at):
            self._at = skipped.end()
        return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def syntax_error(self) -> SourceError:
        if not self.peek():
            return SourceError(
                "the JSON stops in the middle. If it is half written, write it to another name and rename it"
            )
        return SourceError(f"line {self.line()} is not valid JSON. Fix it, or save it again with -o json")

    def members(self, closer: str) -> Iterator[None]:
        """Yields with the cursor at each member of the array or object that was just opened."""
        while not self.take(closer):
            yield
            if not self.take(",") and self.peek() != closer:
                raise self.syntax_error()

    def value(self) -> Any:
        """Decodes one value from a growing window, so that its size is checked before it takes memory."""
        self.peek()
        size = _FIRST_WINDOW
        while True:
            window = self._text[self._at : self._at + size]
            if size > OBJECT_VALUES and sum(map(window.count, ",[{")) > OBJECT_VALUES:
                raise SourceError(f"line {self.line()} {TOO_MANY_VALUES}")
            try:
                value, length = _DECODER.raw_decode(window)
            except json.JSONDecodeError as error:
                is_truncated = error.msg.startswith("Unterminated") or error.pos > len(window) - 8
                if is_truncated and len(window) == size:
                    size *= 2
                elif not self._strip_extras(window[error.pos : error.pos + 1]):
                    self._at = len(self._text) if is_truncated else self._at + error.pos
                    raise self.syntax_error() from None
            except RecursionError:
                raise SourceError(f"line {self.line()} {TOO_DEEP}") from None
            except ValueError:  # Python refuses an integer of thousands of digits.
                raise self.syntax_error() from None
            else:
                self._at += length
                return value

    def _strip_extras(self, bad_character: str) -> bool:
        """Replaces comments and trailing commas with spaces, keeping line numbers. Returns whether to retry."""
        if self._stripped or bad_character not in ("/", "#", ",", "]", "}"):
            return False
        rest = self._text[self._at :]
        for pattern in (_UP_TO_A_COMMENT, _UP_TO_A_LAST_COMMA):
            rest = pattern.sub(_blanked, rest, count=SOURCE_OBJECTS)
        self._text, self._stripped = self._text[: self._at] + rest, True
        return True


def _items(cursor: _JsonCursor) -> Iterator[ParsedObject]:
    for _ in cursor.members("]"):
        line = cursor.line()
        yield ParsedObject(cursor.value(), line, in_list=True)


def _document(cursor: _JsonCursor) -> Iterator[ParsedObject]:
    line = cursor.line()
    if cursor.take("["):
        yield from _items(cursor)
        yield ParsedObject(BARE_LIST, line, in_list=False)
    elif cursor.take("{"):
        fields: dict[str, Any] = {}
        for count, _ in enumerate(cursor.members("}")):
            if count > 100:
                raise SourceError(f"the object at line {line} has over 100 keys, so it is no pod and no list")
            if cursor.peek() != '"':
                raise cursor.syntax_error()
            key = cursor.value()
            if not cursor.take(":"):
                raise cursor.syntax_error()
            if key == "items" and cursor.take("["):
                yield from _items(cursor)
                fields[key] = None
            else:
                fields[key] = cursor.value()
        yield ParsedObject(fields, line, in_list=False)
    else:
        yield ParsedObject(cursor.value(), line, in_list=False)


def json_objects(text: str) -> Iterator[ParsedObject]:
    cursor = _JsonCursor(text)
    while cursor.peek(_BETWEEN_DOCUMENTS):
        yield from _document(cursor)
