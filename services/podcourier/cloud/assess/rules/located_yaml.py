"""YAML in which each value is text and has a line number.

PyYAML's own loader is not used: it reads 22:00 as 1320 and `no` as false, keeps only the last of two equal
keys, and limits neither aliases nor nesting.
"""

from typing import Any

import yaml

from podcourier_schemas.limits import MIB

Place = tuple[str | int, ...]  # The keys and list positions that lead to a value.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_DEPTH = 16
_MAX_EXPANDED = 4 * MIB
_VALUE_SIZE = 4  # Roughly the punctuation around a value.
_TOO_DEEP = "it is nested too deeply. A rule holds only text, and a list of days."


class BadLine(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def _line_of(item: Any) -> int:
    return int(item.start_mark.line) + 1


def _check_depth(text: str) -> None:
    """libyaml's composer is recursive, and would overflow the stack."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise BadLine(_line_of(event), _TOO_DEEP)


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> BadLine:
    last_line = text.rstrip().count("\n") + 1
    start, end = (
        min(mark.line + 1, last_line) if mark else 0 for mark in (error.context_mark, error.problem_mark)
    )
    context = f", {error.context} from line {start}" if error.context and start not in (0, end) else ""
    cure = "Indent with spaces, close each bracket, and put text with * ! : or , in quotes."
    return BadLine(end or start, f"it is not YAML ({error.problem}{context}). {cure}")


def _compose(text: str) -> yaml.Node | None:
    if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise BadLine(line, f"it holds the character {control[0]!r}. Save the file as plain text.")
    try:
        _check_depth(text)
        documents = [node for node in yaml.compose_all(text, _LOADER) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    if len(documents) > 1:
        raise BadLine(_line_of(documents[1]), "a second document starts here. Join the two, with no ---.")
    return documents[0] if documents else None


class LocatedYaml:
    """`value` is made of dicts, lists, text and None. Bad YAML raises BadLine."""

    def __init__(self, text: str) -> None:
        self._lines: dict[Place, int] = {}
        self._size = 0
        root = _compose(text)
        self.value = None if root is None else self._plain(root, ())

    def line(self, place: Place) -> int:
        return self._lines.get(place, 1)

    def _plain(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        line = self._lines.setdefault(place, _line_of(node))
        self._size += _VALUE_SIZE + len(node.value)
        if self._size > _MAX_EXPANDED:
            raise BadLine(line, "its aliases expand to too much. Use fewer, or write them out.")
        if depth > _MAX_DEPTH:  # An alias can refer to the value that holds it.
            raise BadLine(line, _TOO_DEEP)
        if not node.tag.startswith("tag:yaml.org,"):
            raise BadLine(line, f"YAML reads {node.tag} as a tag. Put text that starts with ! in quotes.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*place, at), depth + 1) for at, item in enumerate(node.value)]
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: list[yaml.Node] = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise BadLine(_line_of(key), "a key must be one word. Is a template's {{ }} left unfilled?")
            if key.tag.endswith(":merge"):
                merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
            elif key.value in own:
                raise BadLine(
                    _line_of(key), f"{key.value[:80]!r} is given twice. Join the two, or remove one."
                )
            else:
                self._lines.setdefault((*place, key.value), _line_of(key))
                own[key.value] = self._plain(value, (*place, key.value), depth)
        for source in merged:
            if not isinstance(source, yaml.MappingNode):
                raise BadLine(_line_of(node), "<< must be followed by an alias of a rule, such as *shop.")
            own = self._plain(source, place, depth) | own
        return own
