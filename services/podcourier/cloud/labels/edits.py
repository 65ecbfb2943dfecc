"""What a site's labels may be, and how an edit changes them."""

import re
from collections.abc import Iterable, Mapping

from podcourier.cloud.store.label_keys import checked_key
from podcourier.errors import UsageError
from podcourier_schemas.names import NODE_RULE, is_node_name

Edit = Mapping[str, str | None]  # By key: the new value, or None to remove the label.
MAX_LABELS = 64
MAX_VALUE_LENGTH = 253
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


def checked_value(key: str, value: str) -> str:
    if len(value) > MAX_VALUE_LENGTH:
        raise UsageError(
            f"The value of {key} has {len(value):,} characters. Shorten it to {MAX_VALUE_LENGTH}."
        )
    if _NOT_TEXT.search(value):
        raise UsageError(f"The value of {key}, {value[:80]!r}, is not text. Check its encoding.")
    return value


def checked_node(name: str) -> str:
    if not is_node_name(name.lower()):
        raise UsageError(f"{name[:80]!r} cannot be a node's name, which is {NODE_RULE}.")
    return name.lower()


def parse_edit(words: Iterable[str]) -> Edit:
    """Each word is KEY=VALUE or KEY-."""
    edit: dict[str, str | None] = {}
    for word in words:
        key, equals, text = word.partition("=")
        key = checked_key(key if equals else key.removesuffix("-"))
        value = checked_value(key, text) if equals else None
        if edit.setdefault(key, value) != value:
            raise UsageError(f"{key} is given twice, in different ways. Keep one.")
    return edit


def missing_from(labels: Mapping[str, str], edit: Edit) -> Edit:
    missing = [(key, value) for key, value in edit.items() if key not in labels]
    return dict(missing[: max(0, MAX_LABELS - len(labels))])


def edited(node: str, labels: Mapping[str, str], edit: Edit) -> dict[str, str]:
    result = {key: value for key, value in sorted({**labels, **edit}.items()) if value is not None}
    if len(result) > MAX_LABELS:
        raise UsageError(
            f"{node} would have {len(result)} labels, and the limit is {MAX_LABELS}. Remove some with KEY-. "
            "No label was changed."
        )
    return result
