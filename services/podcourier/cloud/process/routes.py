"""Which incidents go to which receiver. The flags and the rules file make routes, and cloud/notify follows them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from podcourier.errors import UsageError
from podcourier.link.credentials import read_text

_SECRET = re.compile(r"(whsec_)?(?P<key>[A-Za-z0-9+/]+)={0,2}")
_SECRET_AS_NAME = re.compile(r"whsec_|[A-Za-z0-9+/]{24}={0,2}$")


class SiteSelector(Protocol):
    @property
    def text(self) -> str: ...

    def matches(self, labels: Mapping[str, str]) -> bool: ...


@dataclass(frozen=True)
class Route:
    url: str = field(repr=False)
    secret: str | None = field(default=None, repr=False)
    nodes: SiteSelector | None = None  # None is every site.
    kinds: frozenset[str] = frozenset()  # Empty is every kind.
    origin: str = field(default="--notify", compare=False)  # Where it was written.

    def takes(self, incident: Mapping[str, Any]) -> bool:
        """A `cloud` incident has no site, so a route for some sites takes it only if `kinds` names it."""
        if self.kinds and incident["kind"] not in self.kinds:
            return False
        if self.nodes is None:
            return True
        return bool(self.kinds) if incident["node"] is None else self.nodes.matches(incident["labels"] or {})


def _unquoted(text: str) -> str:
    """Windows' `echo "text" > file` saves the quotes."""
    return text[1:-1] if text[:1] in ("'", '"') and text[:1] == text[-1:] else text


def _read(path: Path, role: str) -> list[str]:
    """Someone may give the URL or the secret itself in place of its file. The error must not repeat it."""
    if not os.path.exists(path) and (":/" in str(path) or _SECRET_AS_NAME.search(str(path))):
        raise UsageError(f"The {role} does not exist. Give the path of a file, and not what it should hold.")
    return [line.strip() for line in read_text(path, role).splitlines()]


def read_urls(path: Path) -> list[str]:
    if urls := [_unquoted(line) for line in _read(path, "file of URLs") if line and not line.startswith("#")]:
        return urls
    raise UsageError(f"{path} holds no URL. Write one on each line.")


def read_secret(path: Path) -> str:
    secret = _unquoted("".join(_read(path, "secret file")))  # `openssl rand -base64` wraps a long one.
    found = _SECRET.fullmatch(secret)
    if not found or len(found["key"]) % 4 == 1:  # No base64 has that length.
        raise UsageError(
            f"{path} does not hold a webhook's secret, which is base64 with or without whsec_ in front. "
            "Make one with `openssl rand -base64 32`, and give the receiver the same. "
            "If the receiver already has a plain text as its key, save the output of `printf %s 'TEXT' | base64`."
        )
    return secret
