"""YAML as JSON values, built from the parser's events.

PyYAML's own loader would expand nothing before it is too late to count, recurse without a bound,
turn times into objects, and read the label `version: 1.10` as 1.1.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from podcourier.edge.sources.formats.parsed_object import BARE_LIST, Entry
from podcourier.edge.sources.source import (
    OBJECT_DEPTH,
    OBJECT_VALUES,
    SOURCE_BYTES,
    TOO_DEEP,
    TOO_LARGE,
    TOO_MANY_VALUES,
    SourceError,
)

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,18})")
_FRACTION = re.compile(r"[-+]?[0-9]{1,19}\.[0-9]{1,19}")
_LAYOUT = re.compile("^[- \xa0]+|\xa0?:\xa0+|\xa0:", re.MULTILINE)
_TEXT_KEYS = frozenset({"name", "namespace", "uid", "nodeName", "image", "message", "reason"})
_TEXT_MAPS = frozenset({"labels", "annotations", "Labels"})
_HEADING = frozenset({"apiVersion", "kind", "metadata"})
# The parser refuses the escape of a surrogate, and only it knows where a backslash starts an escape.
# So each gets the digits of U+FDD0, which is for a program's own use, and is put right in the parsed text.
_SURROGATE = "[dD][89a-fA-F][0-9a-fA-F]{2}"
_SURROGATE_ESCAPE = re.compile(rf"(\\u|\\U0000)(?={_SURROGATE})")
_MASKED = re.compile(rf"(?:(\\u|\\U0000)fdd0|\ufdd0)({_SURROGATE})")
_VALUE_BYTES = 4  # About what JSON spends around a value.


class _Anchored(NamedTuple):
    value: Any
    size: int
    values: int


def _unmasked(text: str) -> str:
    """Pairs of surrogates join, and a lone one becomes U+FFFD."""
    text = _MASKED.sub(lambda found: found[1] + found[2] if found[1] else chr(int(found[2], 16)), text)
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _is_only_a_heading(value: Any) -> bool:
    """A Pod with no spec and no status, whose UID may be yet to come, or a list with no `items`."""
    if not isinstance(value, dict) or not value.keys() <= _HEADING:
        return False
    kind = value.get("kind") or ("pod" if "metadata" in value else "")
    return str(kind).lower() in ("pod", "list", "podlist")


def _scalar(event: yaml.ScalarEvent, as_text: bool) -> Any:
    text = event.value
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return text
    if text in _NULLS:
        return None
    if as_text:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FRACTION.fullmatch(text):
        return float(text)
    return _BOOLEANS.get(text.lower(), text)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    def __init__(self, text: str) -> None:
        text, self._masks = _SURROGATE_ESCAPE.subn(r"\1fdd0", text, count=OBJECT_VALUES)
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._unfinished_line = 0  # Of the object that the text so far ends in, if that is only a heading.
        self._anchors: dict[str, _Anchored] = {}
        self._size = self._values = 0
        self._values_allowed = OBJECT_VALUES

    def entries(self) -> Iterator[Entry]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                self._unfinished_line = 0
                yield from self._document(next(self._events))
        if line := self._unfinished_line:
            raise SourceError(
                f"what starts at line {line} ends with no spec, status or items, so it seems half written"
            )

    def _entry(self, value: Any, first: Any, in_list: bool) -> Entry:
        may_be_cut = _is_only_a_heading(value) and not getattr(first, "flow_style", True)
        self._unfinished_line = _line(first) if may_be_cut else 0
        return Entry(value, _line(first), in_list)

    def _until(self, end: type) -> Iterator[Any]:
        while type(event := next(self._events)) is not end:
            yield event

    def _items(self) -> Iterator[Entry]:
        for event in self._until(yaml.SequenceEndEvent):
            self._values_allowed = self._values + OBJECT_VALUES
            yield self._entry(self._value(event, 1), event, in_list=True)

    def _document(self, first: Any) -> Iterator[Entry]:
        self._values_allowed = self._values + OBJECT_VALUES
        if isinstance(first, yaml.SequenceStartEvent):
            yield from self._items()
            yield Entry(BARE_LIST, _line(first), in_list=False)
            return
        if not isinstance(first, yaml.MappingStartEvent):
            yield Entry(self._value(first, 1), _line(first), in_list=False)
            return
        fields: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            self._unfinished_line = 0
            key = self._key(event, 1)
            if key in fields:
                raise SourceError(
                    f"line {_line(event)} repeats a key. Put a line of --- between two documents"
                )
            start = next(self._events)
            if key == "items" and isinstance(start, yaml.SequenceStartEvent):
                yield from self._items()
                fields[key] = None
            else:
                fields[key] = self._value(start, 1, key)
        # kubectl writes a list's kind after its items, and YAML that is cut short is still YAML.
        if "items" in fields and "apiVersion" in fields and not str(fields.get("kind")).endswith("List"):
            raise SourceError(f"the list at line {_line(first)} lacks `kind: List`, so it seems half written")
        if "items" in fields:
            yield Entry(_merged(fields), _line(first), in_list=False)
        else:
            yield self._entry(_merged(fields), first, in_list=False)

    def _count(self, event: Any, size: int, values: int) -> None:
        self._size += size
        self._values += values
        if self._size > SOURCE_BYTES:
            raise SourceError(f"with its aliases expanded, {TOO_LARGE}")
        if self._values > self._values_allowed:
            raise SourceError(f"with its aliases expanded, line {_line(event)} {TOO_MANY_VALUES}")

    def _key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth, as_text=True)
        if not isinstance(key, str | None):
            raise SourceError(
                f"line {_line(event)} has a key that is not text. If it is a template, render it first"
            )
        return key or ""

    def _value(self, event: Any, depth: int, key: str = "", as_text: bool = False) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            if (anchored := self._anchors.get(event.anchor)) is None:
                raise SourceError(f"line {_line(event)} has an alias with no finished anchor before it")
            self._count(event, anchored.size, anchored.values)
            return anchored.value
        if depth > OBJECT_DEPTH:
            raise SourceError(f"line {_line(event)} {TOO_DEEP}")
        size, values = self._size, self._values
        if kind is yaml.ScalarEvent:
            self._count(event, len(event.value) + 1, 1)
            if self._masks:
                event.value = _unmasked(event.value)
            value = _scalar(event, as_text or key in _TEXT_KEYS)
        elif kind is yaml.SequenceStartEvent:
            self._count(event, _VALUE_BYTES, 1)
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            self._count(event, _VALUE_BYTES, 1)
            value = {}
            for name_event in self._until(yaml.MappingEndEvent):
                name = self._key(name_event, depth + 1)
                value[name] = self._value(next(self._events), depth + 1, name, key in _TEXT_MAPS)
            value = _merged(value)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._size - size, self._values - values)
        return value


def _merged(fields: dict[str, Any]) -> dict[str, Any]:
    if "<<" not in fields:
        return fields
    bases = fields.pop("<<")
    merged: dict[str, Any] = {}
    for base in reversed(bases) if isinstance(bases, list) else [bases]:
        merged |= base if isinstance(base, dict) else {}
    return merged | fields


def _with_plain_spaces(text: str) -> str:
    """Web pages indent with no-break spaces, and joining two files leaves a BOM in the middle."""
    text = text.replace("\ufeff", "")
    if "\xa0" not in text:
        return text
    return _LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), text, count=OBJECT_VALUES)


def yaml_entries(text: str) -> Iterator[Entry]:
    try:
        yield from _Builder(_with_plain_spaces(text)).entries()
    except yaml.MarkedYAMLError as error:  # Its own text quotes the file.
        number = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # Newer parsers look ahead, and meet a limit of their own.
            raise SourceError(f"line {number} {TOO_DEEP}") from None
        cure = "Indent with spaces, not tabs" if "\n\t" in text else "Mend it, or save it again with -o yaml"
        raise SourceError(f"line {number} is not valid YAML. {cure}") from None
    except yaml.YAMLError:
        raise SourceError(
            "it holds control characters, so it is neither JSON nor YAML. Save it again as text"
        ) from None
