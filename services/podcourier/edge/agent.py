"""The edge agent. On one event loop it records changes in the outbox, and delivers the outbox to the cloud."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from podcourier import __version__
from podcourier.edge.collector import Collector, SiteUpdate
from podcourier.edge.health import EdgeHealth, log_changes
from podcourier.edge.identity.enrolled import Enrolled
from podcourier.edge.identity.folder import IdentityFolder
from podcourier.edge.identity.upkeep import Identity, Upkeep
from podcourier.edge.pods.captured import Captured
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.state.errors import DiskFault, StateDamaged
from podcourier.edge.state.lock import LockFile, locked
from podcourier.edge.state.recorder import Recorder
from podcourier.edge.state.recovery import StateRecovery
from podcourier.edge.state.runs import RunLog, read_boot, read_clocks
from podcourier.edge.state.storage import Storage, open_storage
from podcourier.edge.uplink.connection import Uplink
from podcourier.edge.uplink.delivery import Delivery, DeliverySettings
from podcourier.edge.uplink.machine import MachineFacts
from podcourier.errors import NotDelivered, PodcourierError
from podcourier.link.broker import Broker
from podcourier.logs import FaultLog
from podcourier.tasks import DaemonThreads, first_to_finish
from podcourier.text.terminal import counted
from podcourier_schemas.limits import MIB
from podcourier_schemas.records import clean_text

log = logging.getLogger(__name__)

_DISK_RETRY_S = 1.0
_FIRST_READING_WAIT_S = 3.0
_LOGS_AT_STOP_S = 1.0
_ERROR_LENGTH = 500


@dataclass(frozen=True, kw_only=True)
class EdgeSettings(DeliverySettings):
    node: str
    broker: Broker | None = None  # Unless `identity` gives it.
    identity: Identity | None = None
    state_dir: Path
    sources: SourceSettings
    outbox_limit: int = 64 * MIB
    http: tuple[str, int] | None = None

    def site_identity(self) -> Identity:
        if self.identity:
            return self.identity
        assert self.broker
        return Enrolled(self.node, self.broker, IdentityFolder.of(self.state_dir))


class _Agent:
    def __init__(self, settings: EdgeSettings, storage: Storage, lock_file: LockFile) -> None:
        self._settings, self._storage, self._lock_file = settings, storage, lock_file
        self._outbox = outbox = storage.outbox
        self._identity = Upkeep(settings.site_identity(), settings.node, settings.heartbeat)
        self._machine = MachineFacts(settings.state_dir)
        self._has_read = asyncio.Event()
        self._recorder = Recorder(outbox)
        self._runs = RunLog(outbox, read_boot(), read_clocks())
        self._collector = Collector(settings.sources, self._recorder.pods, outbox.logged_runs())
        self._delivery = Delivery(
            outbox, settings, time.monotonic(), random.Random(), settings.sources.crash_logs
        )
        self._delivery.node_info |= {"version": __version__, "runs": self._runs.for_report()}
        self._delivery.uptime_at = self._runs.uptime_at
        self._uplink = Uplink(self._identity, self._delivery, settings.heartbeat)
        self._identity.on_change = self._note_identity
        self._last_update = SiteUpdate({}, whole=False, error=None, read_at=0)
        self._health = EdgeHealth()
        self.save_running_time()
        storage.keep_writable(time.monotonic())
        self._publish_health()

    def save_running_time(self) -> None:
        self._delivery.count_running_time(time.monotonic())
        with suppress(DiskFault):
            self._outbox.save()

    def save_stop(self) -> None:
        self._runs.stop(read_clocks())
        self.save_running_time()
        if self._storage.error:
            self._storage.write_back()
            self._publish_health()

    async def run(self) -> None:
        with ExitStack() as running:
            if self._settings.http:
                from podcourier.edge.monitor import serving

                running.enter_context(serving(self._settings.http, lambda: self._health))
            await first_to_finish(
                self._keep_recording(), self._track_uplink(), self._deliver(), self._identity.run()
            )

    def _note_identity(self) -> None:
        self._uplink.note_identity()
        self._publish_health()
        self._uplink.wake()  # The cloud learns a new certificate's end at once.

    async def _deliver(self) -> None:
        # The cloud may ask for every pod at once, and the saved statuses may be older than its own.
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_READING_WAIT_S):
                await self._has_read.wait()
        await self._uplink.run()

    async def run_once(self, timeout: float) -> None:
        update = await asyncio.to_thread(self._collector.read_once)
        # A source's error is raised below. Treat it as already logged, so that it is printed once.
        self._health = replace(self._health, source_error=update.error)
        self._record([update])
        if self._recorder.has_unwritten:
            raise PodcourierError(self._storage.error)
        # Fail at once on unreadable credentials. Only a long-running agent retries them.
        if login := self._identity.login:
            login.broker.tls()
            login.broker.password()

        def failure() -> str | None:
            refusal = self._identity.problem if self._identity.needs_a_person else None
            return update.error or self._storage.error or refusal

        def is_done() -> bool:
            # A run that has already failed does not wait for a link that is down.
            return self._delivery.is_settled or bool(failure() and self._health.link_error)

        async def finish() -> None:
            # The statuses are delivered while the logs are read.
            self._record(
                [], await asyncio.to_thread(self._collector.take_captured, self._settings.sources.timeout)
            )
            await self._track_uplink(until=is_done)

        is_delivered = False
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await first_to_finish(finish(), self._uplink.run(), self._identity.run(renews=False))
                is_delivered = not (update.error or self._storage.error or self._health.link_error)
                if is_delivered:
                    await self._identity.renew_if_due()  # A site that only ever runs once must renew too.
        if is_delivered:
            return
        if error := failure():
            raise PodcourierError(error)
        advice = (
            self._identity.problem or "Check that the broker and `podcourier cloud` run, or raise --timeout."
        )
        counters = self._outbox.counters
        logs = f" and {counted(counters.logs_held, 'log')}" if counters.logs_held else ""
        raise NotDelivered(
            f"Not delivered yet: {counted(counters.held, 'record')}{logs} kept in {self._settings.state_dir} "
            f"for the next run. {self._delivery.stuck_error or advice}"
        )

    async def _track_uplink(self, until: Callable[[], bool] = lambda: False) -> None:
        while not until():
            await self._uplink.changed.wait()
            self._uplink.changed.clear()
            self._publish_health()

    async def _keep_recording(self) -> None:
        """Merge and record readings. A bug here ends the agent, or heartbeats would hide that it records nothing."""
        loop, has_readings = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(has_readings.set)

        with self._collector.watching(wake):
            while True:
                updates, wait_for_logs = [], 0.0
                try:
                    with suppress(TimeoutError):  # Also wake to retry a write and to detect hung reads.
                        async with asyncio.timeout(_DISK_RETRY_S):
                            await has_readings.wait()
                    has_readings.clear()
                    for update in self._collector.merge_queued():
                        updates.append(update)
                        await asyncio.sleep(0)  # A large site merges slowly. Let the uplink run in between.
                except asyncio.CancelledError:
                    updates += self._collector.merge_queued()  # A stop must lose no reading.
                    wait_for_logs = _LOGS_AT_STOP_S
                    raise
                finally:
                    self._record(updates)
                    self._record([], self._collector.take_captured(wait_for_logs))

    def _record(self, updates: list[SiteUpdate], captured: Sequence[Captured] = ()) -> None:
        """Write the updates' changes and the logs in one transaction, or retry a write that failed."""
        self._runs.tick(read_clocks())
        self._delivery.node_info["runs"] = self._runs.for_report()
        if not (updates or captured or self._storage.error or self._recorder.has_work):
            return
        for update in updates:
            was_watching = self._last_update.whole and not self._last_update.error
            stamp = self._runs.stamp(update.read_at, missed=not was_watching)
            self._recorder.observe(update.changed, update.read_at, stamp)
            self._last_update = update
        self._recorder.capture(captured, time.time())
        if self._last_update.whole or self._last_update.error:
            self._has_read.set()
        self._write()
        self._delivery.outbox_is_current = self._last_update.whole and not self._recorder.has_unwritten
        self._publish_health()
        self._uplink.wake()

    def _write(self) -> None:
        if not self._outbox.disk_error:
            self._recorder.write()
        self._storage.keep_writable(time.monotonic())
        if self._outbox.disk_error and not self._recorder.has_unwritten:
            self.save_running_time()  # Only a write shows that the disk works again.
        self._recorder.write()

    def _publish_health(self) -> None:
        self._storage.check_file_exists()
        old, outbox, uplink = self._health, self._outbox, self._uplink
        login, problem, is_joining = self._identity.login, self._identity.problem, uplink.state == "joining"
        oldest_at = old.oldest_at
        with suppress(DiskFault):
            oldest_at = outbox.oldest_time() if outbox.counters.change_bytes else None
        self._health = health = replace(
            old.with_outbox(outbox.counters, len(self._recorder.pods), oldest_at),
            node=self._identity.node,
            broker=str(login.broker) if login else old.broker,
            link=uplink.state,
            since=uplink.state_since,
            last_ack_at=uplink.last_ack_at,
            link_error=problem if is_joining else uplink.error,
            renewal_error=None if is_joining else problem,
            stuck_error=self._delivery.stuck_error,
            source_error=self._last_update.error,
            disk_error=self._storage.error,
            unsaved=self._storage.unsaved(self._recorder.unwritten),
        )
        log_changes(old, health)
        self._lock_file.write(health.for_lock_file())
        if self._delivery.is_settled:
            self._runs.forget_earlier()
        # A disk's fault keeps the present from the cloud only if the outbox could not move to memory.
        errors = {"source_error": health.source_error or outbox.disk_error}
        errors["disk_error"] = health.disk_error if self._storage.is_in_memory else None
        errors = {key: error and clean_text(error[:_ERROR_LENGTH]) for key, error in errors.items()}
        self._delivery.node_info |= errors | self._machine.read(login.certificate if login else None)


async def _with_agent(
    settings: EdgeSettings, job: Callable[[_Agent], Awaitable[None]], keep_trying: bool
) -> None:
    """Open the state and run the job. Without `keep_trying`, a disk fault or repeated damage is raised."""
    asyncio.get_running_loop().set_default_executor(DaemonThreads())
    disk, recovery = FaultLog(log), StateRecovery(settings.state_dir)
    while True:
        try:
            with locked(settings.state_dir) as lock_file:
                try:
                    with open_storage(settings.state_dir, settings.outbox_limit, lock_file) as storage:
                        agent = _Agent(settings, storage, lock_file)
                        try:
                            return await job(agent)
                        finally:
                            agent.save_stop()
                except StateDamaged as damage:
                    delay = recovery.recover(damage, time.monotonic())
                    if delay and not keep_trying:
                        raise PodcourierError(
                            f"The state in {settings.state_dir} was lost twice in one run. Check its disk."
                        ) from damage
        except DiskFault as fault:
            if not keep_trying:
                raise
            disk.report(str(fault))
            delay = _DISK_RETRY_S
        await asyncio.sleep(delay)


async def run_edge(settings: EdgeSettings, stop: asyncio.Event) -> None:
    await first_to_finish(_with_agent(settings, _Agent.run, keep_trying=True), stop.wait())


async def run_edge_once(settings: EdgeSettings, stop: asyncio.Event, timeout: float) -> None:
    """Read the sources once. Return only when the cloud has acknowledged everything."""

    async def interrupted() -> None:
        await stop.wait()
        raise NotDelivered(
            f"Stopped before delivery. What was read waits in {settings.state_dir} for the next run."
        )

    await first_to_finish(
        _with_agent(settings, lambda agent: agent.run_once(timeout), keep_trying=False), interrupted()
    )
