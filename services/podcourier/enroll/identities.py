"""The certificates' common names. The broker uses a client's common name as its user name."""

from podcourier.errors import UsageError
from podcourier.link.tls.certificate_file import AUTHORITY
from podcourier.link.tls.certificate_info import CertificateInfo
from podcourier_schemas.names import NODE_RULE, is_node_name

# No node name holds a colon, so no site can be enrolled under one of these.
BROKER = "podcourier:broker"
CLOUD = "podcourier:cloud"
FEED = "podcourier:feed"
SIGNER = "podcourier:signer"
INVITED = "podcourier:invited"  # Every invitation's, so that a new one needs no change to the ACL.

MAX_COMMON_NAME = 64


def site_name(given: str) -> str:
    """Validate the name and lower-case it, as the edge does."""
    name = given.lower()
    if not given.isascii() or not is_node_name(name):
        raise UsageError(f"{given!r} cannot name a site. A name is {NODE_RULE}.")
    return name


def is_enrolled_site(certificate: CertificateInfo) -> bool:
    return certificate.issuer.startswith(f"CN={AUTHORITY}") and is_node_name(certificate.name or "")


def require_fits_certificate(name: str) -> None:
    if len(name) > MAX_COMMON_NAME:
        raise UsageError(
            f"The name {name} is over a certificate's limit of {MAX_COMMON_NAME} characters. Shorten it."
        )
