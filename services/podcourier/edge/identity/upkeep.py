"""Carries out the steps that `schedule` names, and tells the uplink how to log in."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from podcourier.edge.identity.enrolled import Enrolled
from podcourier.edge.identity.invited import Invited
from podcourier.edge.identity.login import Login
from podcourier.edge.identity.requests import Channel, NoAnswer, Refused, ask_to_join, ask_to_renew
from podcourier.edge.identity.schedule import Life, Schedule, Situation, Step
from podcourier.errors import PodcourierError
from podcourier.file_version import FileVersion, file_version
from podcourier.link.async_client import connect_async
from podcourier.link.credentials import BadCredentials
from podcourier.link.failures import LinkDown
from podcourier.link.tls.alerts import EXPIRED, REVOKED
from podcourier.link.tls.certificate_file import CertificateFile
from podcourier_schemas import Ack

log = logging.getLogger(__name__)

Identity = Enrolled | Invited

_FASTEST_POLL_S, _SLOWEST_POLL_S = 1.0, 60.0
_ONCE_PATIENCE_S = 15.0


class _RefusedCertificate(NamedTuple):
    """The certificate that the broker last refused as expired or revoked, and its alert."""

    certificate: CertificateFile | None
    alert: str


def _in_utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment))


class Upkeep:
    def __init__(self, identity: Identity, node: str, heartbeat: float) -> None:
        self._identity, self._heartbeat = identity, heartbeat
        self._schedule = Schedule(heartbeat, random.Random())
        self._wake = asyncio.Event()
        self._has_link, self._least_patience = False, 0.0
        self._refused: _RefusedCertificate | None = None
        self.channel: Channel | None = None  # The uplink's, while it is open.
        self._inputs: tuple[FileVersion | None, str | None] | None = None  # The invitation; the host name.
        self.node = node
        self.login = identity.login()
        self.problem: str | None = None
        self.needs_a_person = False  # Retrying will not end the problem.
        self.on_change: Callable[[], None] = lambda: None

    def current_login(self) -> Login | None:
        """Read the files again, which an operator may have replaced."""
        self.login = self._identity.login()
        self.node = self.login.node if self.login else self.node
        return self.login

    def note_link(self, is_up: bool) -> None:
        if is_up != self._has_link:
            self._has_link = is_up
            self._refused = None if is_up else self._refused
            self._wake.set()

    def note_failure(self, login: Login) -> None:
        """Call this when a connection with this login has failed."""
        if (alert := login.broker.tls_alerts.last or "") in (EXPIRED, REVOKED):
            self._refused = _RefusedCertificate(login.certificate, alert)
            self._wake.set()

    def note_ack(self, ack: Ack) -> None:
        if ack.features is not None:  # It answers a report that gave this site's clock.
            wall = time.time()
            offset = 0 if ack.clock is None else ack.clock / 1000 - wall
            if self._schedule.note_clock(offset, time.monotonic(), wall):
                self._wake.set()

    @property
    def conflict_advice(self) -> str:
        if isinstance(self._identity, Enrolled):
            return ""
        return (
            f" This machine has its name from {self._identity.folder.path}. If that was copied with an image, "
            "delete it and restart the agent, which then joins under its own name."
        )

    async def run(self, renews: bool = True) -> None:
        while True:
            self._wake.clear()
            due_in = await self._take_due_steps(renews)
            # The files are polled, which also notices a clock that was set.
            is_waiting = self.login is None or self._refused
            poll_in = 0 if is_waiting else min(self._heartbeat, _SLOWEST_POLL_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(due_in, max(poll_in, _FASTEST_POLL_S))):
                    await self._wake.wait()

    async def renew_if_due(self) -> None:
        """For `--once`. It makes no second try with more patience, so its first must suit a slow link."""
        self._least_patience = _ONCE_PATIENCE_S
        await self._take_due_steps(renews=True)

    async def _take_due_steps(self, renews: bool) -> float:
        """Return the seconds until the next one."""
        while True:
            before = self.login
            self._follow_invitation()
            login, candidate = self.current_login(), self._identity.candidate()
            site = self._situation(login, candidate, renews)
            step = self._schedule.next_step(site, time.monotonic(), time.time())
            if self.problem and not self._schedule.has_failed:
                self.problem, self.needs_a_person = None, False
                self.on_change()
            elif login != before:
                self.on_change()
            if not isinstance(step, Step):
                return step
            try:
                await self._take(step, login, candidate)
                self._schedule.succeeded(step)
            except PodcourierError as error:
                self._note_failed(step, login, error)
            self.current_login()
            self.on_change()

    def _situation(self, login: Login | None, candidate: Login | None, renews: bool) -> Situation:
        own = login.certificate if login and login.is_renewable else None
        is_refused = login and self._refused and self._refused.certificate == login.certificate
        has_ended = bool(login and is_refused and not self._uplink_if_expired(login))
        can_join = isinstance(self._identity, Invited) and self._identity.invitation_file is not None
        return Situation(
            must_join=login is None or (has_ended and can_join),
            life=Life(own.issued_at, own.ends_at, own.written_at) if own else None,
            has_candidate=candidate is not None,
            has_link=self._has_link and renews,
        )

    def _uplink_if_expired(self, login: Login) -> Channel | None:
        """The broker accepts no new connection with an expired certificate, so its renewal uses the open one."""
        return self.channel if self._has_link and self._refused == (login.certificate, EXPIRED) else None

    def _follow_invitation(self) -> None:
        """Another file or host name may end a refusal, and a joined site takes a new file's broker."""
        site = self._identity
        if isinstance(site, Enrolled) or site.invitation_file is None:
            return
        version, host_name = file_version(site.invitation_file), None
        with suppress(PodcourierError):
            host_name = None if self.login else site.host_name()
        inputs, is_new_file = (version, host_name), not self._inputs or self._inputs[0] != version
        if inputs != self._inputs and (self.login is None or self._refused):
            self._schedule.start_afresh()
        self._inputs = inputs
        if is_new_file and site.folder.was_admitted:
            try:
                site.follow(invitation := site.read_invitation())
            except BadCredentials:
                return  # A site that has joined needs no invitation.
            except PodcourierError as error:
                log.warning("%s", error)
                return
            if invitation.site and site.login():
                log.info(
                    "keeping the identity of %s; to take the invitation for %s with a new key, delete %s",
                    self.node,
                    invitation.site,
                    site.folder.path,
                )

    async def _take(self, step: Step, login: Login | None, candidate: Login | None) -> None:
        site, folder = self._identity, self._identity.folder
        patience = max(self._schedule.patience, self._least_patience)
        if step is Step.TRY:
            assert candidate and candidate.certificate
            async with connect_async(candidate.broker, "trial"):
                pass
            site.adopt(candidate)
            self._refused = None
            did = (
                f"joined as {candidate.node}" if self._schedule.site.must_join else "renewed the certificate"
            )
            log.info("%s; valid until %s", did, _in_utc(candidate.certificate.ends_at))
            return
        if step is Step.JOIN:
            assert isinstance(site, Invited)
            invitation = site.read_invitation()
            self.node = site.follow(invitation)
            certificate = await ask_to_join(site, invitation, self.node, folder, patience)
        else:
            assert login
            ca_file = folder.ca if isinstance(site, Invited) else login.broker.ca_file
            certificate = await ask_to_renew(login, ca_file, patience, self._uplink_if_expired(login))
        folder.write(folder.candidate, certificate)
        if site.candidate() is None:
            folder.remove(folder.candidate)
            raise PodcourierError(
                "The signer's certificate is no newer than this one. Check the signer's clock."
            )

    def _note_failed(self, step: Step, login: Login | None, error: PodcourierError) -> None:
        now = time.monotonic()
        if isinstance(error, Refused) and error.refusal.cause == "not-due":
            self._schedule.postpone(now, error.refusal.retry_after_s or 0)
            return
        self.needs_a_person = not isinstance(error, LinkDown | NoAnswer)
        self._schedule.failed(step, now, time.time(), was_refused=self.needs_a_person)
        if login and login.certificate:
            self.note_failure(login)
            self.problem = (
                f"Cannot renew the certificate, whose end is {_in_utc(login.certificate.ends_at)}. {error}"
            )
        else:
            damage = self._identity.damage() if isinstance(self._identity, Invited) else None
            self.problem = f"{damage or f'Waiting to join as {self.node}.'} {error}"
