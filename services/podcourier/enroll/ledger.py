"""The format of ca/ledger.json: the fleet's settings, and everything that its CA has issued or refused.

Format 1 has only `settings` and `issued`. A ledger stays in it until `upgrade` is called: an older release
refuses format 2, and so cannot drop what it does not know.
"""

from collections import Counter
from datetime import datetime
from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, model_validator

from podcourier.enroll.settings import DEFAULT_LIFETIME_DAYS, FleetSettings
from podcourier_schemas.names import is_node_name

MAX_REFUSALS = 1000


class IssuedCertificate(BaseModel):
    name: str
    expires: AwareDatetime
    revoked: AwareDatetime | None = None


class IssuedInvitation(BaseModel):
    serial: str  # Of its login.
    public_key: str  # Of its login, as PEM.
    ends: AwareDatetime
    uses: int | None = None  # None for any number.
    labels: dict[str, str] = {}
    site: str | None = None  # The one that it replaces.
    revoked: AwareDatetime | None = None


class Join(BaseModel):
    invitation: str
    at: AwareDatetime
    in_store: bool = False  # Whether the store has been given the site and its labels.


class SiteKey(BaseModel):
    """A key that has joined or renewed."""

    name: str
    serials: list[str]  # Of its certificates, oldest first.
    certificate: str  # The newest, as PEM. A repeated request gets it again.
    join: Join | None = None  # None for an enrolled site.


class Refused(BaseModel):
    at: AwareDatetime  # The first time. A repeat is not recorded.
    name: str
    invitation: str | None = None  # None for a renewal.
    cause: str


class Ledger(BaseModel):
    format: Literal[1, 2] = 1
    settings: FleetSettings
    issued: dict[str, IssuedCertificate] = {}  # By serial number. A renewed site has several.
    joined_valid_for: float | None = None  # In seconds. None for the default.
    invitations: dict[str, IssuedInvitation] = {}  # By id.
    keys: dict[str, SiteKey] = {}  # By the public key's SHA-256.
    refusals: list[Refused] = []

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for key in self.keys.values():
            has_certificates = key.serials and all(serial in self.issued for serial in key.serials)
            if not has_certificates or (key.join and key.join.invitation not in self.invitations):
                raise ValueError(f"an entry that {key.name} refers to is missing")
        return self

    @property
    def joined_lifetime(self) -> float:
        return self.joined_valid_for or DEFAULT_LIFETIME_DAYS * 86_400

    def upgrade(self) -> None:
        self.format = 2

    def to_json(self) -> str:
        fields = {"format", "settings", "issued"} if self.format == 1 else None
        return self.model_dump_json(indent=1, include=fields) + "\n"

    def names(self) -> set[str]:
        return {issued.name for issued in self.issued.values()}

    def sites(self) -> set[str]:
        """Those that are enrolled or have joined, and are not forgotten."""
        return set(filter(is_node_name, self.names())) - set(self.forgotten())

    def is_valid(self, serial: str, name: str, now: datetime) -> bool:
        issued = self.issued.get(serial)
        return issued is not None and issued.name == name and not issued.revoked and now < issued.expires

    def newest(self, key: SiteKey) -> IssuedCertificate:
        return self.issued[key.serials[-1]]

    def unrevoked_keys(self) -> list[SiteKey]:
        return [key for key in self.keys.values() if not self.newest(key).revoked]

    def joins(self) -> dict[str, list[SiteKey]]:
        """By invitation. Each has spent one of its uses."""
        joins: dict[str, list[SiteKey]] = {each: [] for each in self.invitations}
        for key in self.keys.values():
            if key.join:
                joins[key.join.invitation].append(key)
        return joins

    def revoke(self, name: str, now: datetime) -> int:
        """Return how many certificates were newly revoked."""
        unrevoked = [issued for issued in self.issued.values() if issued.name == name and not issued.revoked]
        for issued in unrevoked:
            issued.revoked = now
        return len(unrevoked)

    def revoked(self) -> dict[str, datetime]:
        logins = {each.serial: each.revoked for each in self.invitations.values() if each.revoked}
        return logins | {serial: issued.revoked for serial, issued in self.issued.items() if issued.revoked}

    def forgotten(self) -> list[str]:
        """The names that have only revoked certificates."""
        unrevoked = {issued.name for issued in self.issued.values() if not issued.revoked}
        return sorted(self.names() - unrevoked)

    def refuse(self, refused: Refused) -> bool:
        """Record it, and return True, unless it is a repeat."""
        what = (refused.name, refused.invitation, refused.cause)
        if any((each.name, each.invitation, each.cause) == what for each in self.refusals):
            return False
        self.refusals.append(refused)
        if len(self.refusals) > MAX_REFUSALS:
            # The invitation with the most loses its oldest, so a flood does not erase the others' refusals.
            [(busiest, _)] = Counter(each.invitation for each in self.refusals).most_common(1)
            del self.refusals[[each.invitation for each in self.refusals].index(busiest)]
        return True
