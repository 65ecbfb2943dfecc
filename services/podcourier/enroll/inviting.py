"""Issuing and revoking invitations. Each has a folder, with its file and the installers."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from podcourier.enroll import broker_folder, client_folders, files, identities
from podcourier.enroll.authority import Authority, open_authority
from podcourier.enroll.certificates import issue
from podcourier.enroll.ledger import IssuedInvitation
from podcourier.enroll.settings import FleetSettings
from podcourier.errors import PodcourierError
from podcourier.link.credentials import BadCredentials
from podcourier.link.identity.invitation import FILE_NAME, Invitation, read_invitation
from podcourier.link.identity.signing import public_pem

State = Literal["open", "revoked", "expired", "used-up"]

# The broker admits an ended invitation for this long, so that the signer can tell a box why it is refused,
# and can repeat an answer that was lost.
_LOGIN_GRACE_S = 365 * 86_400
_SECRETS = (FILE_NAME, "k3s.yaml")


@dataclass(frozen=True)
class Invited:
    id: str
    path: Path
    authority: Authority
    broker_must_reload: bool


def state_of(invitation: IssuedInvitation, joined: int, now: datetime) -> State:
    if invitation.revoked:
        return "revoked"
    if invitation.uses is not None and joined >= invitation.uses:
        return "used-up"
    return "expired" if now >= invitation.ends else "open"


def invite(
    out: Path,
    *,
    labels: Mapping[str, str],
    uses: int | None,
    site: str | None,
    valid_for: float,
    now: datetime,
) -> Invited:
    with open_authority(out, None, now) as authority:
        ledger, settings, invitation_id = authority.ledger, authority.ledger.settings, secrets.token_hex(6)
        ends, login_ends = (authority.end_after(now, valid_for + grace) for grace in (0, _LOGIN_GRACE_S))
        login = issue(authority.pair, identities.INVITED, login_ends, now=now)
        ledger.upgrade()
        ledger.invitations[invitation_id] = IssuedInvitation(
            serial=login.serial,
            public_key=public_pem(login.key.public_key()),
            ends=ends,
            uses=1 if site else uses,
            labels=dict(labels),
            site=site,
        )
        authority.save()
        invitation = Invitation(
            id=invitation_id,
            broker=settings.url,
            topic_prefix=settings.topic_prefix,
            ends=ends,
            site=site,
            ca=authority.pair.certificate_pem,
            certificate=login.certificate_pem,
            key=login.key_pem,
        )
        path = _folder(out, invitation_id) / FILE_NAME
        _write(path, invitation, settings)
        return Invited(
            invitation_id, path, authority, broker_folder.write_acl_and_crl(out / "broker", authority)
        )


def revoke(out: Path, invitation_id: str, now: datetime) -> list[str]:
    """Return the sites that have joined with it, which keep their certificates."""
    with open_authority(out, None, now) as authority:
        ledger = authority.ledger
        if (invitation := ledger.invitations.get(invitation_id)) is None:
            raise PodcourierError(
                f"{out} has no invitation {invitation_id[:80]!r}. `podcourier invite --list` shows their ids."
            )
        invitation.revoked = invitation.revoked or now
        authority.save()
        broker_folder.write_acl_and_crl(out / "broker", authority)
        for name in _SECRETS:
            (_folder(out, invitation_id) / name).unlink(missing_ok=True)
        return sorted(key.name for key in ledger.joins()[invitation_id] if not ledger.newest(key).revoked)


def update_folders(authority: Authority) -> None:
    """Give the invitations the fleet's present settings. Boxes are upgraded from ended ones too."""
    ledger, settings = authority.ledger, authority.ledger.settings
    for invitation_id, issued in ledger.invitations.items():
        if issued.revoked:
            continue
        path = _folder(authority.out, invitation_id) / FILE_NAME
        try:
            invitation = read_invitation(path)
        except BadCredentials:  # The operator may have moved it away.
            continue
        address = {"broker": settings.url, "topic_prefix": settings.topic_prefix}
        _write(path, invitation.model_copy(update=address), settings)


def _folder(out: Path, invitation_id: str) -> Path:
    return out / "invitations" / invitation_id


def _write(path: Path, invitation: Invitation, settings: FleetSettings) -> None:
    files.write(path, invitation.model_dump_json(indent=1, exclude_none=True) + "\n", files.SECRET)
    client_folders.write_invited(path, settings)
