"""Enrolling and revoking sites. A run reconciles the folders with the ledger, so it is safe to repeat."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from podcourier.enroll import broker_folder, client_folders, files, identities, inviting
from podcourier.enroll.authority import Authority, open_authority
from podcourier.enroll.certificates import KeyPair, key_id
from podcourier.enroll.ledger import Ledger, SiteKey
from podcourier.enroll.settings import EnrollFlags, FleetSettings
from podcourier.errors import PodcourierError

_SERVICES = {identities.BROKER: "broker", identities.CLOUD: "cloud", identities.FEED: "feed"}
_SITE_SECRETS = ("site.key", "k3s.yaml")


@dataclass(frozen=True)
class Holder:
    """The holder of a certificate: a site, the broker, the cloud or the feed's readers."""

    name: str
    folder: Path
    stem: str  # The name of its certificate and key files, without the suffix.

    @classmethod
    def named(cls, name: str, out: Path) -> "Holder":
        if stem := _SERVICES.get(name):
            return cls(name, out / stem, stem)
        return cls(name, out / "sites" / name, "site")

    @property
    def is_site(self) -> bool:
        return self.name not in _SERVICES

    @property
    def certificate_file(self) -> Path:
        return self.folder / f"{self.stem}.crt"

    @property
    def key_file(self) -> Path:
        return self.folder / f"{self.stem}.key"


@dataclass(frozen=True)
class EnrollResult:
    holder: Holder
    outcome: Literal["issued", "updated", "unchanged", "joined", "renewed"]
    """`issued` is a new key and certificate; `updated` is a change to the other files only.

    A site that has `joined`, or has `renewed` a key that is missing here, gets no folder.
    """
    expires: datetime


def enroll(
    out: Path,
    nodes: Sequence[str],
    flags: EnrollFlags,
    *,
    renew: bool,
    valid_for: float,
    now: datetime,
    also_for_joining: bool = False,
) -> tuple[FleetSettings, list[EnrollResult]]:
    """`renew` reissues the certificates of `nodes` or, if there are none, of the broker, cloud and feed.

    With `also_for_joining`, sites that join from here on get `valid_for` too.
    """
    for node in nodes:
        identities.require_fits_certificate(node)
    holders = [Holder.named(name, out) for name in dict.fromkeys((*_SERVICES, *nodes))]
    with open_authority(out, None if renew else flags, now) as authority:  # A renewal makes no new fleet.
        ledger = authority.ledger
        own_keys = {key.name: key for key in ledger.unrevoked_keys() if _is_in_use(key, ledger, now)}
        if renew:
            _require_enrolled(nodes, ledger, own_keys)
        if also_for_joining and valid_for != ledger.joined_lifetime:
            ledger.upgrade()
            ledger.joined_valid_for = valid_for
        settings = ledger.settings = flags.apply_to(ledger.settings)
        pairs, skipped = {}, []
        for holder in holders:
            hosts = settings.hosts if holder.name == identities.BROKER else []
            must_renew = renew and holder.is_site == bool(nodes)
            kept = None if must_renew else _load_valid_pair(holder, hosts, authority, now)
            if not kept and not must_renew and (own := own_keys.get(holder.name)):
                skipped.append(
                    EnrollResult(holder, "joined" if own.join else "renewed", ledger.newest(own).expires)
                )
            else:
                pairs[holder] = kept or authority.issue(holder.name, now, valid_for, hosts)
        authority.save()
        written = [_write(holder, pair, authority) for holder, pair in pairs.items()]
        inviting.update_folders(authority)
        return settings, [*written, *skipped, *_update_other_sites(out, holders, authority, now)]


def _is_in_use(key: SiteKey, ledger: Ledger, now: datetime) -> bool:
    """A joined box whose certificate has expired can still return, with its invitation."""
    return key.join is not None or now < ledger.newest(key).expires


def _require_enrolled(nodes: Sequence[str], ledger: Ledger, own_keys: Mapping[str, SiteKey]) -> None:
    """A renewal must not add a mistyped site, bring back a retired one, or give a joined one a second key."""
    sites = ledger.sites()
    if node := next((node for node in nodes if node not in sites), None):
        problem = "was retired with `forget`" if node in ledger.names() else "is not a site of this fleet"
        guess = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(node, sites, 1))
        raise PodcourierError(
            f"{node} {problem}, so nothing was renewed.{guess} To enroll it, leave out --renew."
        )
    if node := next((node for node in nodes if node in own_keys and own_keys[node].join), None):
        raise PodcourierError(
            f"{node} joined by invitation and renews by itself, so nothing was renewed. For a new key, "
            f"delete its identity folder, and give it the file from `podcourier invite --replace {node}`."
        )


def _update_other_sites(
    out: Path, done: list[Holder], authority: Authority, now: datetime
) -> Iterator[EnrollResult]:
    """Rewrite the folders of the sites not named in this run, or a new broker or prefix would lock them out."""
    names = authority.ledger.names() - {holder.name for holder in done}
    for holder in (Holder.named(name, out) for name in sorted(names)):
        pair = _load_valid_pair(holder, [], authority, now)
        if pair and (written := _write(holder, pair, authority)).outcome != "unchanged":
            yield written


def _load_valid_pair(holder: Holder, hosts: list[str], authority: Authority, now: datetime) -> KeyPair | None:
    """The folder's key, with its certificate or, once that has expired, the one that the site renewed it to."""
    ledger, key_pem = authority.ledger, files.read(holder.key_file)
    pair = KeyPair.from_pem(files.read(holder.certificate_file), key_pem) if key_pem else None
    is_expired = pair and pair.expires <= now
    if pair and is_expired and (renewed := ledger.keys.get(key_id(pair.key.public_key()))):
        pair = KeyPair.from_pem(renewed.certificate.encode(), key_pem)
    is_good = pair and ledger.is_valid(pair.serial, holder.name, now) and pair.hosts == set(hosts)
    return pair if is_good else None


def _write(holder: Holder, pair: KeyPair, authority: Authority) -> EnrollResult:
    folder = holder.folder
    is_new = files.write(holder.key_file, pair.key_pem, files.SECRET)
    changed = files.write(holder.certificate_file, pair.certificate_pem)
    is_new &= changed
    changed |= files.write(folder / "ca.crt", authority.pair.certificate_pem)
    if holder.is_site:
        changed |= client_folders.write_site(folder, holder.name, pair, authority)
    elif holder.name == identities.BROKER:
        changed |= broker_folder.write_acl_and_crl(folder, authority)
        changed |= broker_folder.write_configuration(folder, authority)
    else:
        changed |= client_folders.write_client(folder, holder.stem, authority.ledger.settings)
    return EnrollResult(holder, "issued" if is_new else "updated" if changed else "unchanged", pair.expires)


def revoke(out: Path, node: str, now: datetime) -> int | None:
    """Revoke all of a site's certificates. Return how many were newly revoked, or None for an unknown site."""
    with open_authority(out, None, now) as authority:
        if node not in authority.ledger.names():
            return None
        count = authority.ledger.revoke(node, now)
        authority.save()
        broker_folder.write_acl_and_crl(Holder.named(identities.BROKER, out).folder, authority)
        delete_secrets(out, node)
        return count


def delete_secrets(out: Path, node: str) -> None:
    for name in _SITE_SECRETS:
        (Holder.named(node, out).folder / name).unlink(missing_ok=True)
