"""The certificates' common names. The broker uses a client's common name as its user name."""

from podcourier.errors import UsageError
from podcourier_schemas.names import NODE_RULE, is_node_name

# No node name holds a colon, so no site can be enrolled under one of these.
BROKER = "podcourier:broker"
CLOUD = "podcourier:cloud"
FEED = "podcourier:feed"

_MAX_COMMON_NAME = 64


def site_name(given: str) -> str:
    """Validate the name and lower-case it, as the edge does."""
    name = given.lower()
    if not given.isascii() or not is_node_name(name):
        raise UsageError(f"{given!r} cannot name a site. A name is {NODE_RULE}.")
    return name


def require_fits_certificate(name: str) -> None:
    if len(name) > _MAX_COMMON_NAME:
        raise UsageError(
            f"The name {name} is over a certificate's limit of {_MAX_COMMON_NAME} characters. Shorten it."
        )
