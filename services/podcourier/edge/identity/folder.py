"""The identity folder. Each write is atomic and synced, and their order makes every prefix of them a valid state.

| file                   | holds                                                                    |
|------------------------|--------------------------------------------------------------------------|
| `site.json`, `ca.crt`  | the site's name and its fleet, as the invitation gave them               |
| `site.key`, `site.crt` | a joined site's key and certificate                                      |
| `renewed.crt`          | an enrolled site's renewed certificate, for its `--key-file`             |
| `next.crt`             | the signer's answer, until the broker has accepted it                    |
| `next.key`             | the key that replaces a revoked one, likewise                            |
| `invitation.pem`       | the invitation's login while the site joins, since OpenSSL reads a file  |
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from podcourier.errors import PodcourierError, UsageError
from podcourier.link.broker import Broker
from podcourier.synced_folder import sync_folder

DEFAULT_NAME = "identity"


class Membership(BaseModel, frozen=True, defer_build=True):
    """The content of `site.json`."""

    node: str
    named_by_flag: bool
    fleet: str  # A hash of the CA's certificate.
    broker: str
    topic_prefix: str


def is_tls_broker(url: str, topic_prefix: str) -> bool:
    try:
        return Broker.parse(url, topic_prefix=topic_prefix).uses_tls
    except UsageError:
        return False


class IdentityFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.membership_file, self.ca = path / "site.json", path / "ca.crt"
        self.key, self.certificate = path / "site.key", path / "site.crt"
        self.next_key, self.candidate = path / "next.key", path / "next.crt"
        self.renewed, self.invitation_login = path / "renewed.crt", path / "invitation.pem"

    @classmethod
    def of(cls, state_dir: Path, given: Path | None = None) -> "IdentityFolder":
        return cls(given or state_dir / DEFAULT_NAME)

    def membership(self) -> Membership | None:
        try:
            membership = Membership.model_validate_json(self.membership_file.read_bytes())
        except (OSError, ValidationError):
            return None
        return membership if is_tls_broker(membership.broker, membership.topic_prefix) else None

    @property
    def was_admitted(self) -> bool:
        """The signer has given this site its name, whatever has become of the files since."""
        return os.path.exists(self.certificate) or (
            os.path.exists(self.candidate) and os.path.exists(self.key)
        )

    def has_key_for_another_name(self, name: str) -> bool:
        """Such a key may be in an image that many machines share."""
        membership = self.membership()
        return membership is not None and membership.node != name and not self.was_admitted

    def write(self, file: Path, text: str) -> None:
        """Only the owner can read it. A file that has this text already is not written."""
        content, unfinished = text.encode(), self.path / ".unfinished"
        with self._explaining():
            if file.exists() and file.read_bytes() == content:
                return
            if not self.path.exists():
                self.path.mkdir(0o700, parents=True, exist_ok=True)
                sync_folder(self.path.parent)
            unfinished.unlink(missing_ok=True)
            with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as opened:
                opened.write(content)
                opened.flush()
                os.fsync(opened.fileno())
        self.rename(unfinished, file)

    def rename(self, source: Path, target: Path) -> None:
        with self._explaining():
            os.replace(source, target)
            sync_folder(self.path)

    def remove(self, *files: Path) -> None:
        with self._explaining():
            for file in filter(os.path.exists, files):
                file.unlink()
                sync_folder(self.path)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PodcourierError(
                f"Cannot write in the identity folder {self.path}: {error.strerror}. "
                "Check its owner and its disk, or give another --identity-dir."
            ) from error
