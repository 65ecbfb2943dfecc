"""What the key of a site's label may be."""

import re

from podcourier.errors import UsageError
from podcourier_schemas.names import is_node_name

_NAME = re.compile("[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def is_key(key: str) -> bool:
    """Kubernetes' rule: a name, which may follow a DNS subdomain and a slash."""
    prefix, slash, name = key.rpartition("/")
    return _NAME.fullmatch(name) is not None and (not slash or is_node_name(prefix))


def checked_key(key: str) -> str:
    if not is_key(key):
        raise UsageError(
            f"{key[:80]!r} cannot be a label's key. Use up to 63 ASCII letters, digits, -, _ and ., with a "
            "letter or digit at each end, like shop-type or example.com/region."
        )
    return key
