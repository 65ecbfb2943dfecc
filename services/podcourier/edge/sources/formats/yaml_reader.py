"""YAML as JSON values, built from the parser's events.

PyYAML's own loader is not used: it limits neither aliases nor nesting, turns times into objects,
and reads the label `version: 1.10` as 1.1.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from podcourier.edge.sources.formats.parsed_object import BARE_LIST, ParsedObject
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
_STRUCTURAL_SPACES = re.compile("^[- \xa0]+|\xa0?:\xa0+|\xa0:", re.MULTILINE)
_TEXT_KEYS = frozenset({"name", "namespace", "uid", "nodeName", "image", "message", "reason"})
_TEXT_MAPS = frozenset({"labels", "annotations", "Labels"})
_METADATA_KEYS = frozenset({"apiVersion", "kind", "metadata"})
# The parser refuses an escaped surrogate (\ud83d), and only it knows which backslashes start an escape.
# So we insert the noncharacter U+FDD0 as a marker (\ufdd0d83d), and `_unmasked` undoes that after parsing.
_SURROGATE = "[dD][89a-fA-F][0-9a-fA-F]{2}"
_SURROGATE_ESCAPE = re.compile(rf"(\\u|\\U0000)(?={_SURROGATE})")
_MASKED = re.compile(rf"(?:(\\u|\\U0000)fdd0|\ufdd0)({_SURROGATE})")
_VALUE_BYTES = 4  # Roughly the punctuation around a value in JSON.


class _Anchored(NamedTuple):
    value: Any
    size: int
    values: int


def _unmasked(text: str) -> str:
    """Restores the masked surrogates. A pair becomes one character, and a lone one becomes U+FFFD."""
    text = _MASKED.sub(lambda found: found[1] + found[2] if found[1] else chr(int(found[2], 16)), text)
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _has_only_metadata(value: Any) -> bool:
    """True for a Pod with no spec or status, or a list with no `items`: the file may be cut short there."""
    if not isinstance(value, dict) or not value.keys() <= _METADATA_KEYS:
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


class _YamlBuilder:
    def __init__(self, text: str) -> None:
        text, self._masks = _SURROGATE_ESCAPE.subn(r"\1fdd0", text, count=OBJECT_VALUES)
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._unfinished_line = 0  # Where the last object starts, if it has only metadata so far.
        self._anchors: dict[str, _Anchored] = {}
        self._size = self._values = 0
        self._values_allowed = OBJECT_VALUES

    def objects(self) -> Iterator[ParsedObject]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                self._unfinished_line = 0
                yield from self._document(next(self._events))
        if line := self._unfinished_line:
            raise SourceError(
                f"what starts at line {line} ends with no spec, status or items, so it seems half written"
            )

    def _object(self, value: Any, first: Any, in_list: bool) -> ParsedObject:
        may_be_cut = _has_only_metadata(value) and not getattr(first, "flow_style", True)
        self._unfinished_line = _line(first) if may_be_cut else 0
        return ParsedObject(value, _line(first), in_list)

    def _until(self, end: type) -> Iterator[Any]:
        while type(event := next(self._events)) is not end:
            yield event

    def _items(self) -> Iterator[ParsedObject]:
        for event in self._until(yaml.SequenceEndEvent):
            self._values_allowed = self._values + OBJECT_VALUES
            yield self._object(self._value(event, 1), event, in_list=True)

    def _document(self, first: Any) -> Iterator[ParsedObject]:
        self._values_allowed = self._values + OBJECT_VALUES
        if isinstance(first, yaml.SequenceStartEvent):
            yield from self._items()
            yield ParsedObject(BARE_LIST, _line(first), in_list=False)
            return
        if not isinstance(first, yaml.MappingStartEvent):
            yield ParsedObject(self._value(first, 1), _line(first), in_list=False)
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
        # Truncated YAML often parses. kubectl writes a list's `kind` after its items, so check for that.
        if "items" in fields and "apiVersion" in fields and not str(fields.get("kind")).endswith("List"):
            raise SourceError(f"the list at line {_line(first)} lacks `kind: List`, so it seems half written")
        if "items" in fields:
            yield ParsedObject(_apply_merge_key(fields), _line(first), in_list=False)
        else:
            yield self._object(_apply_merge_key(fields), first, in_list=False)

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
            value = _apply_merge_key(value)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._size - size, self._values - values)
        return value


def _apply_merge_key(fields: dict[str, Any]) -> dict[str, Any]:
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
    return _STRUCTURAL_SPACES.sub(lambda found: found[0].replace("\xa0", " "), text, count=OBJECT_VALUES)


def yaml_objects(text: str) -> Iterator[ParsedObject]:
    try:
        yield from _YamlBuilder(_with_plain_spaces(text)).objects()
    except yaml.MarkedYAMLError as error:  # Its message quotes the file, so we write our own.
        number = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # Newer parsers look ahead, and hit their own limit first.
            raise SourceError(f"line {number} {TOO_DEEP}") from None
        advice = "Indent with spaces, not tabs" if "\n\t" in text else "Fix it, or save it again with -o yaml"
        raise SourceError(f"line {number} is not valid YAML. {advice}") from None
    except yaml.YAMLError:
        raise SourceError(
            "it holds control characters, so it is neither JSON nor YAML. Save it again as text"
        ) from None
