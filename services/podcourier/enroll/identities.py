"""The names in the certificates. The broker takes a client's as its user name."""

from podcourier.errors import UsageError
from podcourier_schemas.names import NODE_RULE, is_node_name

# No node name holds a colon, so no site can be enrolled under one of these.
BROKER = "podcourier:broker"
CLOUD = "podcourier:cloud"
FEED = "podcourier:feed"

_LONGEST_COMMON_NAME = 64


def site_name(given: str) -> str:
    """Lower-cased, as the edge does it."""
    name = given.lower()
    if not given.isascii() or not is_node_name(name):
        raise UsageError(f"{given!r} cannot name a site. A name is {NODE_RULE}.")
    return name


def require_certifiable(name: str) -> None:
    if len(name) > _LONGEST_COMMON_NAME:
        raise UsageError(
            f"The name {name} is over a certificate's limit of {_LONGEST_COMMON_NAME} characters. Shorten it."
        )
