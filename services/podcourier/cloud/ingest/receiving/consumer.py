"""Receives reports from the broker, stores them in batches, and publishes the acks."""

import logging
import secrets
import threading
import time
from collections.abc import Callable

from paho.mqtt.client import MQTTMessage

from podcourier.backoff import backoff
from podcourier.cloud.ingest.nodes.history_budget import BudgetLog, HistoryBudget
from podcourier.cloud.ingest.nodes.stuck import log_stuck
from podcourier.cloud.ingest.receiving.inbox import Inbox
from podcourier.cloud.ingest.receiving.last_heard import LastHeard
from podcourier.cloud.ingest.receiving.listening_window import ListeningWindow
from podcourier.cloud.ingest.receiving.peers import PeerWatch
from podcourier.cloud.ingest.receiving.shedding import ShedLog
from podcourier.cloud.ingest.receiving.wills import HeldWills
from podcourier.cloud.ingest.transaction import Ingest, Outcome
from podcourier.cloud.process.stats import NOT_CONNECTED_YET, Stats
from podcourier.cloud.process.store_health import StoreHealth
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import Database, prepare
from podcourier.cloud.store.errors import StoreError
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials
from podcourier.link.failures import LinkDown
from podcourier.link.sync_client import SyncClient, connect_sync
from podcourier.logs import FaultLog

log = logging.getLogger(__name__)

_TICK_S = 0.5
_FROZEN_BROKER_S = 2.0
_LONGEST_RETRY_S = 5.0
_SHARE_PROBE_S = 3.0
_FLOOD_PAUSE_S = 0.005
_NODES_LOGGED_BY_NAME = 20


class Consumer:
    def __init__(
        self,
        broker: Broker,
        database: Database,
        group: str | None,
        changes: Changes,
        stats: Stats,
        history_budget: int,
    ) -> None:
        self._broker, self._database, self._group = broker, database, group
        self._changes, self._stats = changes, stats
        self._ingest = Ingest(
            database, in_group=group is not None, history_budget=HistoryBudget(history_budget)
        )
        self._budget_log = BudgetLog()
        self._inbox, self._wills, self._shed_log = Inbox(), HeldWills(), ShedLog()
        self.peers = PeerWatch()  # In a group, the caller keeps it up to date.
        self._up_prefix = broker.topics.up("").encode()
        self._probe_topic: bytes | None = None
        self._all_reports = self._our_share = broker.topics.up("+")
        self._subscribed: str | None = None
        self._link_fault, self.store_health = FaultLog(log), StoreHealth(stats)
        self._store_failures = 0
        self._store_retry_at = self._received_at = 0.0
        self._last_heard = LastHeard()
        self._window = ListeningWindow(time.time(), time.monotonic())
        stats.problems["broker"] = NOT_CONNECTED_YET

    def run(self, stop: threading.Event) -> None:
        failures = 0
        while not stop.is_set():
            try:
                with connect_sync(self._broker, "cloud", self._receive_from_paho) as client:
                    client.bypass_paho(self._receive)
                    self._subscribe(client)
                    failures = 0
                    self._serve(client, stop)
            except (LinkDown, BadCredentials) as error:
                self._link_fault.report(str(error))
                self._stats.problems["broker"] = str(error)
                self._wills.lose_broker(time.time())
                if self._inbox or self._wills.are_due:
                    self._commit(None, self._store_batch)
                failures += 1
                stop.wait(backoff(failures, 0.25, _LONGEST_RETRY_S))

    def working_at(self) -> float:
        """The last monotonic time at which it heard the broker, and no check of the store was kept waiting.

        On SQLite a check also waits for our own batches, and a locked store stops the lease's write by itself.
        """
        heard_at = self._last_heard.at()
        if self._database.is_sqlite:
            return heard_at
        return min(heard_at, self.store_health.checking_since or heard_at)

    def _receive(self, topic: bytes, payload: bytes, retained: bool) -> None:
        """This runs for each message of a flood, so it must stay cheap."""
        if topic == self._probe_topic:
            self._probe_topic = None
        # A retained report is old, and does not show that its node is online.
        elif topic.startswith(self._up_prefix) and not retained:
            node = topic[len(self._up_prefix) :].decode(errors="replace")
            if "/" not in node:
                self._received_at = time.time()
                self._inbox.add(node, payload, self._received_at)

    def _receive_from_paho(self, message: MQTTMessage) -> None:
        """A broker may deliver at a higher QoS than we asked for."""
        self._receive(message.topic.encode(), bytes(message.payload), message.retain)

    def _subscribe(self, client: SyncClient) -> None:
        reports = self._all_reports
        if self._group and self._shared_subscriptions_work(client):
            reports = f"$share/{self._group}/{reports}"
        elif self._group:
            log.warning(
                "The broker at %s delivers nothing on a shared subscription ($share), so this consumer takes every "
                "report: that is safe, but spreads no load. Use a broker that supports them, such as Mosquitto 2, and "
                "let the cloud read and write %s.",
                self._broker,
                self._broker.topics.down("+"),
            )
        if not client.subscribe([reports]):
            raise self._refused(reports)
        self._our_share = self._subscribed = reports
        self._link_fault.current = self._stats.problems["broker"] = None
        log.info("listening to %s on %s, storing in %s", reports, self._broker, self._database)

    def _wanted_reports(self) -> str | None:
        """The broker gives each member its share, whether or not that member can store it."""
        if self.peers.is_cut_off and self.store_health.is_failing:
            return None
        return self._all_reports if self.peers.one_is_silent else self._our_share

    def _adjust_subscription(self, client: SyncClient) -> None:
        wanted = self._wanted_reports()
        if wanted == self._subscribed:
            return
        if wanted and not client.subscribe([wanted]):
            raise self._refused(wanted)
        if self._subscribed:
            client.wait_for(client.unsubscribe([self._subscribed]))
        self._subscribed = wanted
        self._window.restart(time.time())
        if wanted is None:
            log.warning("this member cannot reach the database, so it leaves its reports to the group")
        elif wanted == self._our_share:
            log.info("this member takes only its share again")
        else:
            log.warning("a member of the group is silent, so this one takes every report meanwhile")

    def _refused(self, topic: str) -> LinkDown:
        return LinkDown(f"The broker at {self._broker} refuses a subscription to {topic}. Check its ACL.")

    def _shared_subscriptions_work(self, client: SyncClient) -> bool:
        """Some brokers grant $share and deliver nothing, so test it with a message to ourselves."""
        topic = self._broker.topics.down(f"_probe-{secrets.token_hex(4)}")
        self._probe_topic = topic.encode()
        shared = [f"$share/{self._group}/{topic}"]
        if client.subscribe(shared):
            client.publish(topic, b"{}")
            client.wait_for(client.send_barrier())
            deadline = time.monotonic() + _SHARE_PROBE_S
            while self._probe_topic and time.monotonic() < deadline:
                client.poll(0.1)
            client.wait_for(client.unsubscribe(shared))
        return self._probe_topic is None

    def _serve(self, client: SyncClient, stop: threading.Event) -> None:
        """Store what arrives. At each tick, extend the listening window and expire the silent nodes."""
        inbox = self._inbox
        window = self._window = ListeningWindow(time.time(), time.monotonic())
        barrier, barrier_at, tick_at = client.send_barrier(), time.time(), time.monotonic() + _TICK_S
        while not stop.is_set():
            self._adjust_subscription(client)
            inbox.resume(time.monotonic())
            may_store = time.monotonic() >= self._store_retry_at
            if not (may_store or inbox.has_room()):
                stop.wait(_TICK_S / 5)
            client.poll(0 if inbox and may_store else _TICK_S / 5, inbox.has_room)
            if self.peers.took_our_share(time.monotonic()):
                log.warning("this member was frozen or cut off, and the group took its reports; reconnecting")
                self._inbox = Inbox()  # An old heartbeat would mark a node online after its bye.
                self._wills = HeldWills()
                return
            self._note_shed(stop)
            self._stats.waiting_reports = len(inbox)
            self._check_broker(client.is_answered(barrier), barrier_at)
            if (inbox or self._wills.are_due) and may_store:
                self._commit(client, self._store_batch)
            if may_store and time.monotonic() >= tick_at and client.is_answered(barrier):
                window.check_drops(client.dropped_answers, time.time())
                window.confirm(barrier_at, time.time())
                window.check_clock(time.time(), time.monotonic())
                if self._subscribed:
                    self._commit(client, self._expire)
                barrier, barrier_at, tick_at = client.send_barrier(), time.time(), time.monotonic() + _TICK_S

    def _check_broker(self, has_answered: bool, barrier_at: float) -> None:
        """No site is to blame for the time in which the broker passes nothing on."""
        now = time.time()
        if self._subscribed and (has_answered or abs(now - self._received_at) < _FROZEN_BROKER_S):
            self._last_heard.note()
        if has_answered:
            self._wills.confirm(barrier_at, now)
        elif now - max(barrier_at, self._received_at) > _FROZEN_BROKER_S:
            self._wills.note_frozen_broker(now)
            self._window.restart(now)

    def _note_shed(self, stop: threading.Event) -> None:
        shed = self._inbox.shed
        self._stats.shed_reports += shed.total()
        self._shed_log.note(shed, time.monotonic())
        if shed and not self._inbox:
            stop.wait(_FLOOD_PAUSE_S)  # A flood costs less CPU when it is read in larger pieces.
        shed.clear()

    def _expire(self) -> Outcome:
        window = self._window
        return self._ingest.expire(window.since, window.through, time.time(), self._inbox.waiting_since())

    def _store_batch(self) -> Outcome:
        started = time.monotonic()
        messages = self._wills.sift(self._inbox.take_batch())
        outcome = self._ingest.store(messages, time.time(), meanwhile=self._inbox.decoding_ahead)
        self._inbox.settle(outcome, time.monotonic())
        self._stats.waiting_reports = len(self._inbox)
        self._stats.reports += len(messages)
        self._stats.records += outcome.records
        self._stats.rejects += outcome.rejects
        self._stats.commits += 1
        self._stats.commit_seconds += time.monotonic() - started
        return outcome

    def _commit(self, client: SyncClient | None, transaction: Callable[[], Outcome]) -> None:
        """A batch that fails is dropped: its edges still have the records, and send them again."""
        try:
            if self._store_failures:
                prepare(self._database)  # It may have been emptied, or restored from an older backup.
            with self._last_heard.storing():
                outcome = transaction()
        except StoreError as error:
            self._store_failures += 1
            self._store_retry_at = time.monotonic() + backoff(self._store_failures, 0.1, _LONGEST_RETRY_S)
            self.store_health.ingest_failed(error, time.monotonic())
            self._window.restart(time.time())
            return
        self.store_health.ingest_stored(outcome.records)
        if self._store_failures:
            self._store_failures = 0
            self._window.restart(time.time())
        self._changes.announce(outcome.commits)
        _log_transitions(outcome)
        log_stuck(outcome.changed)
        self._budget_log.note(outcome.changed)
        if client:
            for node, ack in outcome.acks:
                client.publish(self._broker.topics.down(node), ack)
            client.poll(0, self._inbox.has_room)


def _log_transitions(outcome: Outcome) -> None:
    moved = [node.transitions[-1] for node in outcome.changed if node.transitions]
    for entered in moved[:_NODES_LOGGED_BY_NAME]:
        level = logging.WARNING if entered.state == "conflict" else logging.INFO
        log.log(level, "node %s: %s (%s)", entered.node, entered.state, entered.reason)
    if len(moved) > _NODES_LOGGED_BY_NAME:
        log.info("%d more nodes changed state: see node_history", len(moved) - _NODES_LOGGED_BY_NAME)
