"""The signer's process: its connection to the broker, and what it says while something fails.

A publish that the ACL denies looks like a success. So the signer sends itself a probe, and is ready only once
that has come back: a broker that has not read its new ACL would otherwise go unnoticed.
"""

import logging
import math
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from podcourier.backoff import backoff
from podcourier.enroll.broker_folder import how_to_reload
from podcourier.enroll.signer.inbox import Request
from podcourier.enroll.signer.requests import Reply
from podcourier.enroll.signer.signer import Signer
from podcourier.errors import PodcourierError
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials
from podcourier.link.failures import LinkDown
from podcourier.link.identity.messages import REQUEST_BYTES
from podcourier.link.sync_client import SyncClient, connect_sync
from podcourier.logs import FaultLog
from podcourier.text.terminal import counted, some_of

log = logging.getLogger(__name__)

_IDLE_POLL_S = 0.5
_GATHER_S = 0.05  # The least time between batches.
_LONGEST_RETRY_S = 3.0
_PROBE_RETRY_S = 1.0
_PROBE_TIMEOUT_S = 3.0
_REMINDER_S = 60.0
_READ_AT_ONCE = 5000


class Service:
    def __init__(self, out: Path, signer: Signer, url: str | None) -> None:
        self._out, self._signer, self._url = out, signer, url
        self._link_fault, self._folder_fault = FaultLog(log), FaultLog(log)
        self._received: list[tuple[bytes, bytes]] = []
        self._reminded_at = self._drops_logged_at = self._garbage_logged_at = -math.inf
        self._probe_sent_at, self._unanswered_since = 0.0, 0.0
        self._is_ready, self._next_batch_at = False, 0.0

    def run(self, stop: threading.Event) -> None:
        """A folder that cannot be used ends it at the start. Any later fault is retried for ever."""
        self._signer.step(datetime.now(UTC))
        broker, failures = self._signer.write_login(self._url, datetime.now(UTC)), 0
        while not stop.is_set():
            try:
                broker = self._with_present_settings(broker)
                with connect_sync(broker, "signer", lambda _: None) as client:
                    failures = 0
                    self._serve(client, broker, stop)
            except (LinkDown, BadCredentials) as error:
                self._report(self._link_fault, f"No site can join or renew, and the signer retries. {error}")
                failures += 1
                stop.wait(backoff(failures, 0.25, _LONGEST_RETRY_S))
                self._decide()

    def _with_present_settings(self, broker: Broker) -> Broker:
        """`enroll` may have changed the broker's address or the prefix."""
        settings = self._signer.authority.ledger.settings
        return Broker.parse(
            self._url or settings.url,
            ca_file=broker.ca_file,
            cert_file=broker.cert_file,
            topic_prefix=settings.topic_prefix,
        )

    def _serve(self, client: SyncClient, broker: Broker, stop: threading.Event) -> None:
        topics, settings = broker.topics, self._signer.authority.ledger.settings
        client.bypass_paho(
            lambda topic, payload, _: self._received.append((topic, payload[: REQUEST_BYTES + 1]))
        )
        self._is_ready, self._probe_sent_at, self._unanswered_since = False, -math.inf, time.monotonic()
        client.subscribe([topics.join, topics.renew("+"), topics.signer_probe])
        while not stop.is_set() and self._signer.authority.ledger.settings == settings:
            self._probe(client, broker)
            wait = _GATHER_S if self._signer.inbox else _IDLE_POLL_S
            client.poll(wait, lambda: len(self._received) < _READ_AT_ONCE)
            self._sort(broker)
            for reply in self._decide():
                client.publish(reply.topic, reply.payload)
            self._log_losses()

    def _sort(self, broker: Broker) -> None:
        received, self._received = self._received, []
        with suppress(PodcourierError):  # `_decide` reports it.
            self._signer.refresh()  # An invitation may be a moment old.
        invitations, now = self._signer.authority.ledger.invitations, time.monotonic()
        for topic, payload in received:
            match broker.topics.levels(topic.decode(errors="replace")):
                case ["identity", "join"]:
                    self._signer.inbox.add(Request(payload), invitations, now)
                case ["identity", "renew", site]:
                    self._signer.inbox.add(Request(payload, site), invitations, now)
                case ["identity", "probe"]:
                    if not self._is_ready:
                        self._link_fault.current = None
                        log.info("The signer is ready: it answers joins and renewals at %s.", broker)
                    self._is_ready, self._unanswered_since = True, math.inf

    def _probe(self, client: SyncClient, broker: Broker) -> None:
        now = time.monotonic()
        if self._is_ready and self._unanswered_since == math.inf and now - self._probe_sent_at < _REMINDER_S:
            return
        if now - self._probe_sent_at >= _PROBE_RETRY_S:
            client.publish(broker.topics.signer_probe, b"probe")
            self._probe_sent_at, self._unanswered_since = now, min(now, self._unanswered_since)
        if now - self._unanswered_since > _PROBE_TIMEOUT_S:
            self._is_ready = False
            problem = f"No site can join or renew: {broker} drops the signer's messages, as it does with an old ACL."
            self._report(self._link_fault, f"{problem} {how_to_reload(self._out)}")

    def _decide(self) -> list[Reply]:
        started = time.monotonic()
        if started < self._next_batch_at:
            return []
        try:
            replies = self._signer.step(datetime.now(UTC))
        except PodcourierError as error:
            self._report(self._folder_fault, f"No site can join or renew, and the signer retries. {error}")
            self._next_batch_at = time.monotonic() + _LONGEST_RETRY_S / 3
            return []
        self._folder_fault.clear(f"The signer can use {self._out} again.")
        if replies:
            # Other commands need the lock too, and a large ledger takes a while to write.
            ended = time.monotonic()
            self._next_batch_at = ended + min(max(_GATHER_S, ended - started), _IDLE_POLL_S)
        return replies

    def _report(self, fault: FaultLog, problem: str) -> None:
        """Say it when it starts or changes, and once a minute while it lasts."""
        now = time.monotonic()
        if problem != fault.current or now - self._reminded_at >= _REMINDER_S:
            fault.current, self._reminded_at = None, now
        fault.report(problem)

    def _log_losses(self) -> None:
        """Each kind at most once a minute."""
        signer, now = self._signer, time.monotonic()
        if (dropped := signer.inbox.dropped) and now - self._drops_logged_at >= _REMINDER_S:
            log.warning(
                "Dropped %s over the limits of size or rate, from %s. If this lasts, revoke the sender.",
                counted(sum(dropped.values()), "request"),
                some_of(sorted(dropped, key=dropped.__getitem__, reverse=True)),
            )
            signer.inbox.dropped, self._drops_logged_at = {}, now
        if signer.unreadable and now - self._garbage_logged_at >= _REMINDER_S:
            log.warning(
                "Ignored %s that could not be read as a request.", counted(signer.unreadable, "message")
            )
            signer.unreadable, self._garbage_logged_at = 0, now


def run_signer(out: Path, db: str | None, url: str | None, stop: threading.Event) -> None:
    with ExitStack() as cleanup:
        store = None
        if db is not None:
            from podcourier.enroll.signer.store_sync import StoreSync

            store = cleanup.enter_context(StoreSync(db, stop))
        Service(out, Signer(out, store), url).run(stop)
