"""The fleet's CA, kept in the folder `ca`: its key pair, and the ledger of what it has issued."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import ValidationError

from podcourier.enroll import files
from podcourier.enroll.certificates import KeyPair, issue, new_authority
from podcourier.enroll.ledger import IssuedCertificate, Ledger
from podcourier.enroll.settings import EnrollFlags
from podcourier.errors import PodcourierError
from podcourier.saved_text import decode_saved

_RESTORE = "Restore the folder from your backup; a new CA, in a new --out, needs every site enrolled again."


@dataclass(frozen=True)
class Authority:
    folder: Path
    pair: KeyPair
    ledger: Ledger

    def issue(self, name: str, now: datetime, valid_for: float, hosts: Sequence[str] = ()) -> KeyPair:
        """Call `save` before the pair is written anywhere, or it could never be revoked."""
        left = (self.pair.expires - now).total_seconds()
        if left <= 0:
            raise PodcourierError(
                f"The CA in {self.folder} expired on {self.pair.expires:%Y-%m-%d}. Check this machine's clock; "
                "if it is right, enroll every site again in a new --out."
            )
        pair = issue(self.pair, name, now + timedelta(seconds=min(valid_for, left)), hosts, now)
        self.ledger.issued[pair.serial] = IssuedCertificate(name=name, expires=pair.expires)
        return pair

    def save(self) -> None:
        files.write(self.folder / "ledger.json", self.ledger.model_dump_json(indent=1) + "\n")


@contextmanager
def open_authority(out: Path, flags: EnrollFlags | None, now: datetime) -> Iterator[Authority]:
    """Lock and load the CA. With `flags`, create it if it is missing."""
    folder = out / "ca"
    try:
        if flags is None and not folder.is_dir():
            raise PodcourierError(f"There is no CA in {out}. Give --out the folder that `enroll` wrote.")
        if not folder.is_dir():
            _refuse_nested_fleet(out)
        files.make_folder(folder, 0o700)
        with open(os.open(folder / "lock", os.O_WRONLY | os.O_CREAT, files.SECRET), "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            is_new = not (folder / "ledger.json").exists()
            authority = _create(folder, flags, now) if flags and is_new else _load(folder)
            yield authority
    except OSError as error:
        raise PodcourierError(
            f"Cannot use {error.filename or out}: {error.strerror}. Check --out, its owner and the disk's space."
        ) from error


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
