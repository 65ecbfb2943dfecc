"""Who gets which certificate. No I/O: a decision changes the ledger in memory, and its caller saves it.

A request's signatures have been verified. For a join, the first row that fits counts:

| when                                      | the answer                                                  |
|-------------------------------------------|-------------------------------------------------------------|
| the key is retired, or has another name   | a refusal                                                   |
| the key is known                          | its newest certificate, or a fresh one if that has expired  |
| the invitation is not open                | a refusal                                                   |
| the invitation is `--replace`             | for its site a certificate, and the old ones are revoked    |
| the name is forgotten, taken or reserved  | a refusal                                                   |
| else                                      | a certificate                                               |

A key is retired once it is revoked or superseded. Only a new key spends one of the invitation's uses.

A renewal keeps the key and the lifetime. A key gets a new certificate only when its newest is half over, so
time bounds the ledger's growth, however many requests come.
"""

from collections.abc import Container
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from cryptography import x509

from podcourier.enroll.authority import Authority
from podcourier.enroll.certificates import PEM, certify, key_id, serial_of
from podcourier.enroll.identities import MAX_COMMON_NAME
from podcourier.enroll.inviting import state_of
from podcourier.enroll.ledger import IssuedCertificate, Join, SiteKey
from podcourier.enroll.signer.refusals import refusal
from podcourier.link.identity.messages import Refusal
from podcourier.link.identity.signing import PublicKey
from podcourier_schemas.names import is_node_name
from podcourier_schemas.times import format_time

KEPT_SERIALS = 8  # Of one key. Beyond them, expired renewals leave the ledger.
_SHORTEST_LIFETIME_S = 2.0  # A certificate's end is rounded down to a second.
_UNSET_HOST_NAMES = ("localhost", "localhost4", "localhost6", "ip6-localhost")


class Grant(NamedTuple):
    kind: Literal["joined", "replaced", "renewed", "repeated"]
    certificate: str
    expires: datetime


class Decisions:
    """Indexes the ledger, so it serves only while nothing else changes that."""

    def __init__(self, authority: Authority, reporting: Container[str] = ()) -> None:
        """`reporting` has the names that the store has heard from."""
        self.authority, self._ledger, self._reporting = authority, authority.ledger, reporting
        self._names, self._forgotten = self._ledger.names(), set(self._ledger.forgotten())
        self._joined = {each: len(keys) for each, keys in self._ledger.joins().items()}
        self._positions = {serial: position for position, serial in enumerate(self._ledger.issued)}
        self._first_serials: dict[str, list[str]] = {}  # By name, of each key that is in use.
        for key in self._ledger.unrevoked_keys():
            self._first_serials.setdefault(key.name, []).append(key.serials[0])

    def join(
        self, invitation_id: str, asked: str, key: PublicKey, now: datetime, probe: bool = False
    ) -> Grant | Refusal:
        name, invitation = asked.lower(), self._ledger.invitations[invitation_id]
        state = state_of(invitation, self._joined[invitation_id], now)
        if known := self._ledger.keys.get(key_id(key)):
            if self._ledger.newest(known).revoked or self._is_superseded(known.name, known.serials[0]):
                return refusal("key-revoked", name=known.name)
            if known.name != name:
                return refusal("key-in-use", name=known.name)
            if now < self._ledger.newest(known).expires:
                return refusal("probe", name=name) if probe else self._repeat(known)
            if state != "revoked":
                return refusal("probe", name=name) if probe else self._extend(known, key, now)
        if state == "revoked":
            return refusal("invitation-revoked", invitation=invitation_id)
        if state == "used-up":
            return refusal("invitation-used-up", invitation=invitation_id, uses=invitation.uses)
        if state == "expired":
            return refusal("invitation-expired", invitation=invitation_id, ends=format_time(invitation.ends))
        if not asked.isascii() or not is_node_name(name) or len(name) > MAX_COMMON_NAME:
            return refusal("bad-name", name=repr(asked[:80]))
        if invitation.site not in (None, name):
            return refusal("wrong-site", invitation=invitation_id, site=invitation.site, name=name)
        if invitation.site is None and (objection := self._object_to(name)):
            return objection
        return refusal("probe", name=name) if probe else self._admit(invitation_id, name, key, now)

    def _object_to(self, name: str) -> Refusal | None:
        if name in self._forgotten:
            return refusal("name-forgotten", name=name)
        if name in self._names or name in self._reporting:
            return refusal("name-taken", name=name)
        labels = name.split(".")
        if labels[0] in _UNSET_HOST_NAMES or labels[-1] == "localhost" or name in self._ledger.settings.hosts:
            return refusal("name-reserved", name=name)
        return None

    def _admit(self, invitation_id: str, name: str, key: PublicKey, now: datetime) -> Grant:
        replaces = self._ledger.invitations[invitation_id].site is not None
        if replaces:
            self._ledger.revoke(name, now)
        known = SiteKey(name=name, serials=[], certificate="", join=Join(invitation=invitation_id, at=now))
        expires = self._certify(known, key, self._ledger.joined_lifetime, now)
        self._joined[invitation_id] += 1
        self._names.add(name)
        self._forgotten.discard(name)
        return Grant("replaced" if replaces else "joined", known.certificate, expires)

    def renew(self, name: str, present: x509.Certificate, key: PublicKey, now: datetime) -> Grant | Refusal:
        """An expired certificate counts too: its site may have kept a connection while the signer was off."""
        serial, known = serial_of(present), self._ledger.keys.get(key_id(key))
        first_serial = known.serials[0] if known else serial
        if self._is_revoked(name, serial, known) or self._is_superseded(name, first_serial):
            return refusal("key-revoked", name=name)
        if known and known.name != name:
            return refusal("key-in-use", name=known.name)
        expires = present.not_valid_after_utc
        if known and (newest := self._ledger.newest(known)).expires > expires:
            if now < self._time_at(1 / 2, known.serials[-1], newest.expires):
                return self._repeat(known)
            return self._extend(known, key, now)
        if expires >= self.authority.pair.expires:
            return refusal("ca-ends", ends=format_time(expires))
        if now < self._time_at(1 / 2, serial, expires):
            due = self._time_at(2 / 3, serial, expires)
            return refusal("not-due", (due - now).total_seconds(), name=name, due=format_time(due))
        # A ledger that was restored from a backup lacks the certificates that were issued since.
        self._ledger.issued.setdefault(serial, IssuedCertificate(name=name, expires=expires))
        self._names.add(name)
        known = known or SiteKey(name=name, serials=[], certificate="")
        if serial not in known.serials:
            known.serials.append(serial)
        return self._extend(known, key, now)

    def _is_revoked(self, name: str, serial: str, known: SiteKey | None) -> bool:
        if known and self._ledger.newest(known).revoked:
            return True
        if issued := self._ledger.issued.get(serial):
            return issued.revoked is not None
        if known:
            return False
        # The ledger has lost this certificate, so `forget` and `--replace` could not mark it.
        since = self.authority.issued_at(serial)
        revocations = (each.revoked for each in self._ledger.issued.values() if each.name == name)
        return name in self._forgotten or any(revoked and revoked >= since for revoked in revocations)

    def _is_superseded(self, name: str, first_serial: str) -> bool:
        """`enroll --renew` revokes nothing. Once its key has renewed, the site has it, and the old one may lapse."""
        own = self._order_of(first_serial)
        return any(self._order_of(each) > own for each in self._first_serials.get(name, ()))

    def _order_of(self, serial: str) -> tuple[datetime, int]:
        """Certificates of 0.1.0 all have the same time of issue, so the ledger's order decides between them."""
        return self.authority.issued_at(serial), self._positions.get(serial, len(self._positions))

    def _time_at(self, share: float, serial: str, expires: datetime) -> datetime:
        start = self.authority.issued_at(serial)
        return start + timedelta(seconds=share * (expires - start).total_seconds())

    def _repeat(self, known: SiteKey) -> Grant:
        return Grant("repeated", known.certificate, self._ledger.newest(known).expires)

    def _extend(self, known: SiteKey, key: PublicKey, now: datetime) -> Grant:
        if known.certificate and self._ledger.newest(known).expires >= self.authority.pair.expires:
            return self._repeat(known)
        expires = self._certify(known, key, self.authority.renewed_lifetime(known.serials[-1], now), now)
        for serial in known.serials[1 : 1 - KEPT_SERIALS]:
            if self._ledger.issued[serial].expires < now:
                known.serials.remove(serial)
                del self._ledger.issued[serial]
        return Grant("renewed", known.certificate, expires)

    def _certify(self, known: SiteKey, key: PublicKey, lifetime: float, now: datetime) -> datetime:
        end = self.authority.end_after(now, max(lifetime, _SHORTEST_LIFETIME_S))
        certificate = certify(self.authority.pair, known.name, key, now, end)
        serial, expires = serial_of(certificate), certificate.not_valid_after_utc
        self._ledger.issued[serial] = IssuedCertificate(name=known.name, expires=expires)
        known.serials.append(serial)
        known.certificate = certificate.public_bytes(PEM).decode()
        self._ledger.keys[key_id(key)] = known
        return expires
