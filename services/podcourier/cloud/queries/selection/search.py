"""What a search box finds."""

import ipaddress
import re

from sqlalchemy import ColumnElement, and_, or_, true

from podcourier.cloud.store.schema.views import PerDialect

_Text = ColumnElement[str]
_CONTAINER_ID = re.compile(r"(?:[a-z-]+://)?([0-9a-f]{8,64})")


def _in_any_case(letter: str) -> str:
    forms = {letter, letter.lower(), letter.upper(), letter.upper().lower(), f"a{letter}".lower()[1:]}
    return "".join(sorted(form for form in forms if len(form) == 1))


def _contains(text: _Text, word: str) -> ColumnElement[bool]:
    if word.isascii():
        return text.icontains(word, autoescape=True)
    # SQLite knows the case of ASCII letters only, and Postgres of those in its locale. So list each letter's forms.
    letters = [_in_any_case(letter) for letter in word]
    glob = "".join(f"[{each}]" if len(each) > 1 or each in "*?[" else each for each in letters)
    regex = "".join(f"[{each}]" if len(each) > 1 else re.escape(each) for each in letters)
    return PerDialect(text.op("GLOB")(f"*{glob}*"), text.op("~")(regex))


def has_words(search: str, *texts: _Text) -> ColumnElement[bool]:
    """Each word is in one of the texts, in any case."""
    return and_(true(), *(or_(*(_contains(text, word) for text in texts)) for word in search.split()))


def _in_status(word: str) -> list[str]:
    """What a status's JSON holds if `word` is one of its addresses, or starts the id of one of its containers."""
    if found := _CONTAINER_ID.fullmatch(word.lower()):
        return [f"://{found[1]}", f'"containerID":"{found[1]}']
    try:
        address = ipaddress.ip_address(word)
    except ValueError:
        return []
    return [f'ip":"{form}"' for form in sorted({word, str(address)})]


def finds_pod(search: str, name: _Text, uid: _Text, status_json: _Text) -> ColumnElement[bool]:
    """Each word is part of the pod's name, its UID, one of its addresses, or a short id of it or of a container."""

    def finds(word: str) -> ColumnElement[bool]:
        is_id = _CONTAINER_ID.fullmatch(word.lower())
        return or_(
            _contains(name, word),
            uid.istartswith(is_id[1]) if is_id else uid.in_({word, word.lower()}),
            *(_contains(status_json, each) for each in _in_status(word)),
        )

    return and_(true(), *map(finds, search.split()))
