"""Decides requests in batches, against the ledger on disk.

A batch is one transaction: take the CA's lock, read the ledger if another command has changed it, decide, write
the ledger once, write the broker's files, and only then answer. A kill before the ledger is written has used up
nothing. After it, the box asks again and gets the same answer, and the next start writes the broker's files.
"""

import logging
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from podcourier.enroll import broker_folder, files, identities
from podcourier.enroll.authority import Authority, explaining_file_errors, locked, read_authority
from podcourier.enroll.certificates import issue
from podcourier.enroll.fleet import delete_secrets
from podcourier.enroll.signer.decisions import Decisions, Grant
from podcourier.enroll.signer.inbox import Inbox
from podcourier.enroll.signer.requests import Reply, reply_to
from podcourier.errors import PodcourierError
from podcourier.link.broker import Broker
from podcourier.link.identity.messages import Refusal
from podcourier.text.terminal import counted, some_of
from podcourier_schemas.times import format_time

if TYPE_CHECKING:
    from podcourier.enroll.signer.store_sync import StoreSync

log = logging.getLogger(__name__)

_BATCH = 250
_CLOCK_SLACK = timedelta(days=1)
_LABELS_WAIT = "wait in the ledger, until a signer runs with --db."


class Signer:
    def __init__(self, out: Path, store: "StoreSync | None" = None) -> None:
        self._out, self._store = out, store
        self._version: tuple[int, ...] | None = None  # Of the file that `authority` equals.
        self._must_reconcile = True
        self.inbox = Inbox()
        self.unreadable = 0  # Messages that were no request. Whoever logs it clears it.
        self.authority = read_authority(out)
        ledger = self.authority.ledger
        joins = [key.join for key in ledger.unrevoked_keys() if key.join and not key.join.in_store]
        if not store and (waiting := sum(bool(ledger.invitations[each.invitation].labels) for each in joins)):
            log.warning("The labels of %s %s", counted(waiting, "joined site"), _LABELS_WAIT)

    def write_login(self, url: str | None, now: datetime) -> Broker:
        """The ledger does not list it: whoever has it has the CA's key too, so revoking it would gain nothing."""
        authority, folder = self.authority, self._out / "signer"
        pair = issue(authority.pair, identities.SIGNER, authority.pair.expires, now=now)
        with explaining_file_errors(self._out):
            # One file, so that two signers cannot mix their pairs.
            files.write(folder / "login.pem", pair.certificate_pem + pair.key_pem, files.SECRET)
        return Broker.parse(
            url or authority.ledger.settings.url,
            ca_file=authority.folder / "ca.crt",
            cert_file=folder / "login.pem",
            topic_prefix=authority.ledger.settings.topic_prefix,
        )

    def _version_on_disk(self) -> tuple[int, ...]:
        with explaining_file_errors(self._out):
            status = (self._out / "ca" / "ledger.json").stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def refresh(self) -> Authority:
        if (version := self._version_on_disk()) != self._version:
            self.authority, self._version, self._must_reconcile = read_authority(self._out), version, True
        return self.authority

    def step(self, now: datetime) -> list[Reply]:
        """Decide the next batch. If another command holds the lock, the requests wait for a later step."""
        self.refresh()
        if not (self.inbox or self._must_reconcile or (self._store and self._store.has_written())):
            return []
        reporting = self._store.reporting() if self._store and self.inbox.has_joins() else None
        with locked(self._out, wait=False) as is_taken:
            if not is_taken:
                return []
            authority = self.refresh()
            _require_sane_clock(authority, now)
            version, self._version = self._version, None  # If anything fails, the ledger is read again.
            decisions = Decisions(authority, reporting.names if reporting else ())
            decided = [reply_to(request, decisions, now) for request in self.inbox.take(_BATCH)]
            replies = [reply for reply in decided if reply]
            self.unreadable += len(decided) - len(replies)
            was_marked = self._store is not None and self._store.mark(authority.ledger)
            if was_marked or authority.ledger.format == 1 or any(reply.is_new for reply in replies):
                authority.ledger.upgrade()  # An older `enroll` would also drop the signer from the ACL.
                authority.save()
                version = self._version_on_disk()
            for reply in replies:
                self._log(reply)
            if reporting and not reporting.is_current:
                _warn_of_unchecked_names(replies)
            self._reconcile(replies)
            self._version = version
        return replies

    def _reconcile(self, replies: list[Reply]) -> None:
        """Bring the broker's files and the store up to the ledger."""
        kinds = {
            each.name: each.outcome.kind
            for each in replies
            if each.is_new and not isinstance(each.outcome, Refusal)
        }
        replaced = [name for name, kind in kinds.items() if kind == "replaced"]
        if (self._must_reconcile or replaced) and broker_folder.write_acl_and_crl(
            self._out / "broker", self.authority
        ):
            log.warning(
                "The broker must read its new acl and crl.pem. %s", broker_folder.how_to_reload(self._out)
            )
        for name in replaced:
            delete_secrets(self._out, name)
        if self._store and (self._must_reconcile or kinds):
            self._store.follow(self.authority.ledger)
        self._must_reconcile = False

    def _log(self, reply: Reply) -> None:
        name, outcome = reply.name, reply.outcome
        if isinstance(outcome, Refusal):
            level = logging.WARNING if reply.is_new else logging.DEBUG
            what = f"join with invitation {reply.invitation}" if reply.invitation else "renew"
            log.log(level, "Refused to let %s %s (%s). %s", name, what, outcome.cause, outcome.message)
            return
        until = format_time(outcome.expires)
        if outcome.kind == "repeated":
            log.debug("Sent %s its certificate again.", name)
        elif outcome.kind == "renewed":
            log.info("Renewed %s until %s.", name, until)
        else:
            notes = " Its old certificates are revoked." if outcome.kind == "replaced" else ""
            if not self._store and self.authority.ledger.invitations[reply.invitation or ""].labels:
                notes += f" Its labels {_LABELS_WAIT}"
            log.info("%s joined with invitation %s, until %s.%s", name, reply.invitation, until, notes)


def _warn_of_unchecked_names(replies: list[Reply]) -> None:
    names = [
        each.name for each in replies if isinstance(each.outcome, Grant) and each.outcome.kind == "joined"
    ]
    if names:
        log.warning(
            "%s joined while the store did not answer, so only the ledger was checked for the name. "
            "Make sure that no site which logs in by password has it.",
            some_of(names),
        )


def _require_sane_clock(authority: Authority, now: datetime) -> None:
    """A clock that was reset would admit ended invitations, and issue certificates that have expired."""
    authority.end_after(now, 0)
    if now < authority.created - _CLOCK_SLACK:
        raise PodcourierError(
            f"This machine's clock says {now:%Y-%m-%d}, which is before the CA was made. Set it."
        )
