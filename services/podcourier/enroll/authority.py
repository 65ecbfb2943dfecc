"""The fleet's CA, kept in the folder `ca`: its key pair, and the ledger of what it has issued."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import ValidationError

from podcourier.enroll import files
from podcourier.enroll.certificates import AUTHORITY_LIFETIME, KeyPair, issue, new_authority
from podcourier.enroll.ledger import IssuedCertificate, Ledger
from podcourier.enroll.settings import EnrollFlags
from podcourier.errors import PodcourierError
from podcourier.link.identity import serials
from podcourier.synced_folder import sync_folder
from podcourier.text.saved_text import decode_saved
from podcourier_schemas.times import EPOCH

_RESTORE = "Restore the folder from your backup; a new CA, in a new --out, needs every site enrolled again."


@dataclass(frozen=True)
class Authority:
    folder: Path
    pair: KeyPair
    ledger: Ledger

    @property
    def out(self) -> Path:
        return self.folder.parent

    @property
    def created(self) -> datetime:
        certificate = self.pair.certificate
        if (seconds := serials.issued_at(certificate.serial_number)) is not None:
            return datetime.fromtimestamp(seconds, UTC)
        starts = certificate.not_valid_before_utc  # Only a CA that we made starts in 1970.
        return starts if starts > EPOCH else self.pair.expires - AUTHORITY_LIFETIME

    def issued_at(self, serial: str) -> datetime:
        """Release 0.1.0 did not record it, so its certificates count as being as old as the CA."""
        seconds = serials.issued_at(int(serial, 16))
        return self.created if seconds is None else datetime.fromtimestamp(seconds, UTC)

    def _lifetime(self, serial: str) -> float:
        return (self.ledger.issued[serial].expires - self.issued_at(serial)).total_seconds()

    def renewed_lifetime(self, serial: str, now: datetime) -> float:
        """The certificate's own, which for one of 0.1.0 is unknown.

        That one gets the lifetime of the fleet's first certificate, but at least three times what it has left,
        and at most what it had if it is as old as the CA. Too long is safer than too short.
        """
        longest = self._lifetime(serial)
        if serials.issued_at(int(serial, 16)) is not None:
            return longest
        last_third = (self.ledger.issued[serial].expires - now).total_seconds()
        return min(longest, max(self._lifetime(next(iter(self.ledger.issued))), 3 * last_third))

    def end_after(self, now: datetime, valid_for: float) -> datetime:
        """No certificate outlives the CA."""
        left = (self.pair.expires - now).total_seconds()
        if left <= 0:
            raise PodcourierError(
                f"The CA in {self.folder} expired on {self.pair.expires:%Y-%m-%d}. Check this machine's clock; "
                "if it is right, enroll every site again in a new --out."
            )
        return now + timedelta(seconds=min(valid_for, left))

    def issue(self, name: str, now: datetime, valid_for: float, hosts: Sequence[str] = ()) -> KeyPair:
        """Call `save` before the pair is written anywhere, or it could never be revoked."""
        pair = issue(self.pair, name, self.end_after(now, valid_for), hosts, now)
        self.ledger.issued[pair.serial] = IssuedCertificate(name=name, expires=pair.expires)
        return pair

    def save(self) -> None:
        if files.write(self.folder / "ledger.json", self.ledger.to_json()):
            sync_folder(self.folder)


@contextmanager
def explaining_file_errors(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PodcourierError(
            f"Cannot use {error.filename or out}: {error.strerror}. Check --out, its owner and the disk's space."
        ) from error


@contextmanager
def locked(out: Path, *, wait: bool = True) -> Iterator[bool]:
    """Whoever changes the ledger holds this from reading it to writing it. Yields whether it was taken."""
    with (
        explaining_file_errors(out),
        open(os.open(out / "ca" / "lock", os.O_WRONLY | os.O_CREAT, files.SECRET), "wb") as lock,
    ):
        is_taken = False
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_taken = True
        yield is_taken


@contextmanager
def open_authority(out: Path, flags: EnrollFlags | None, now: datetime) -> Iterator[Authority]:
    """Lock and load the CA. With `flags`, create it if it is missing."""
    folder = out / "ca"
    with explaining_file_errors(out):
        if flags is None:
            _require_authority(out)
        if not folder.is_dir():
            _refuse_nested_fleet(out)
        files.make_folder(folder, 0o700)
    with locked(out):
        is_new = not (folder / "ledger.json").exists()
        yield _create(folder, flags, now) if flags and is_new else _load(folder)


def read_authority(out: Path) -> Authority:
    """Needs no lock, since the ledger is replaced in one step."""
    with explaining_file_errors(out):
        _require_authority(out)
        return _load(out / "ca")


def _require_authority(out: Path) -> None:
    if not (out / "ca").is_dir():
        raise PodcourierError(f"There is no CA in {out}. Give --out the folder that `enroll` wrote.")


def _refuse_nested_fleet(out: Path) -> None:
    """`--out fleet`, typed inside `fleet`, would create a second CA, whose sites the broker rejects."""
    for parent in Path(os.path.realpath(out)).parents:
        if os.path.isfile(parent / "ca" / "ledger.json"):
            raise PodcourierError(
                f"{out} would be a new fleet inside the fleet {parent}. Give that as --out, or a folder outside it."
            )


def _create(folder: Path, flags: EnrollFlags, now: datetime) -> Authority:
    if any((folder.parent / used).exists() for used in ("broker/ca.crt", "cloud/ca.crt")):
        raise PodcourierError(f"{folder.parent} holds a fleet's files, but not ca/ledger.json. {_RESTORE}")
    # An interrupted first run may have left a key pair. Keep it: an existing CA is never overwritten.
    if not (folder / "ca.key").exists() and not (folder / "ca.crt").exists():
        pair = new_authority(now)
        files.write(folder / "ca.key", pair.key_pem, files.SECRET)
        files.write(folder / "ca.crt", pair.certificate_pem)
    return Authority(folder, _load_pair(folder), Ledger(settings=flags.apply_to(None)))


def _load_pair(folder: Path) -> KeyPair:
    pair = KeyPair.from_pem(files.read(folder / "ca.crt"), files.read(folder / "ca.key"))
    if pair is None:
        raise PodcourierError(f"ca.crt or ca.key in {folder} is missing or damaged. {_RESTORE}")
    return pair


def _load(folder: Path) -> Authority:
    path = folder / "ledger.json"
    try:
        ledger = Ledger.model_validate_json(decode_saved(files.read(path)))
    except ValidationError as error:
        if any(fault["loc"] == ("format",) for fault in error.errors()):
            raise PodcourierError(
                f"{path} is from a newer podcourier, and was left untouched. Upgrade podcourier."
            ) from None
        raise PodcourierError(f"{path} is missing or damaged. {_RESTORE}") from None
    return Authority(folder, _load_pair(folder), ledger)
