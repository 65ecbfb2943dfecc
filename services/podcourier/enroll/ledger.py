"""The format of ca/ledger.json: the fleet's settings, and every certificate that its CA has issued."""

from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from podcourier.enroll.settings import FleetSettings


class IssuedCertificate(BaseModel):
    name: str
    expires: AwareDatetime
    revoked: AwareDatetime | None = None


class Ledger(BaseModel):
    format: Literal[1] = 1
    settings: FleetSettings
    issued: dict[str, IssuedCertificate] = {}  # By serial number. A renewed site has several.

    def names(self) -> set[str]:
        return {issued.name for issued in self.issued.values()}

    def is_valid(self, serial: str, name: str, now: datetime) -> bool:
        issued = self.issued.get(serial)
        return issued is not None and issued.name == name and not issued.revoked and now < issued.expires

    def revoke(self, name: str, now: datetime) -> int:
        """Return how many certificates were newly revoked."""
        unrevoked = [issued for issued in self.issued.values() if issued.name == name and not issued.revoked]
        for issued in unrevoked:
            issued.revoked = now
        return len(unrevoked)

    def revoked(self) -> dict[str, datetime]:
        return {serial: issued.revoked for serial, issued in self.issued.items() if issued.revoked}

    def forgotten(self) -> list[str]:
        """The names that have only revoked certificates."""
        unrevoked = {issued.name for issued in self.issued.values() if not issued.revoked}
        return sorted(self.names() - unrevoked)
