"""The identity of a site whose flags give its login. Those files are the operator's, and are never written."""

from dataclasses import dataclass, replace
from pathlib import Path

from podcourier.edge.identity.folder import IdentityFolder
from podcourier.edge.identity.login import Login
from podcourier.link.broker import Broker
from podcourier.link.tls.certificate_file import CertificateFile


@dataclass(frozen=True)
class Enrolled:
    node: str
    broker: Broker
    folder: IdentityFolder

    def login(self) -> Login:
        """With the renewed certificate, unless the operator's ends later or is for another key."""
        cert_file = self.broker.cert_file
        given = Login(self.node, self.broker, CertificateFile.read(cert_file) if cert_file else None)
        return self._successor(given, self.folder.renewed) or given

    def candidate(self) -> Login | None:
        return self._successor(self.login(), self.folder.candidate)

    def adopt(self, candidate: Login) -> None:
        self.folder.rename(self.folder.candidate, self.folder.renewed)

    def _successor(self, login: Login, path: Path) -> Login | None:
        old, key_file = login.certificate, self.broker.key_file or self.broker.cert_file
        if not (old and key_file and login.is_renewable and (new := CertificateFile.read(path))):
            return None
        if (
            (new.name, new.issuer) != (old.name, old.issuer)
            or new.ends_at <= old.ends_at
            or not new.fits(key_file)
        ):
            return None
        cure = f"Run `podcourier enroll --renew {self.node}`, and replace {self.broker.cert_file} and its key"
        return Login(
            self.node, replace(self.broker, cert_file=path, key_file=key_file, certificate_cure=cure), new
        )
