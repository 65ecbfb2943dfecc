"""What the two kinds of identity, enrolled and invited, have in common."""

from typing import NamedTuple

from podcourier.link.broker import Broker
from podcourier.link.tls.certificate_file import AUTHORITY, CertificateFile

RELOAD_AFTER_FORGET = "If this box replaces a forgotten site, run the broker's install.sh again."


class Login(NamedTuple):
    node: str
    broker: Broker
    certificate: CertificateFile | None = None

    @property
    def is_renewable(self) -> bool:
        """A site with a password, or of another CA, has no signer to ask."""
        own = self.certificate
        is_of_a_fleet = own is not None and own.name == self.node and own.issuer.startswith(AUTHORITY)
        return is_of_a_fleet and not self.broker.username
