"""The edge agent: sources into the outbox, and the outbox to the cloud, each at its own pace."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from podcourier import __version__
from podcourier.edge.collector import Collector, Snapshot
from podcourier.edge.health import EdgeCondition
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.state.database import open_state, require_state, set_aside
from podcourier.edge.state.errors import DiskFault, StateDamaged, StateGone
from podcourier.edge.state.lock import Notice, locked
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import Recorder
from podcourier.edge.uplink.connection import Uplink
from podcourier.edge.uplink.delivery import Delivery, DeliverySettings
from podcourier.errors import NotDelivered, PodcourierError
from podcourier.link.broker import Broker
from podcourier.logs import FaultLog
from podcourier.tasks import DaemonThreads, first_to_finish
from podcourier.terminal import counted
from podcourier_schemas.limits import MIB
from podcourier_schemas.records import clean_text

log = logging.getLogger(__name__)

_DISK_RETRY_S = 1.0
_SOURCE_ERROR_LENGTH = 500


@dataclass(frozen=True, kw_only=True)
class EdgeSettings(DeliverySettings):
    node: str
    broker: Broker
    state_dir: Path
    sources: SourceSettings
    outbox_limit: int = 64 * MIB
    http: tuple[str, int] | None = None


class _Agent:
    def __init__(self, settings: EdgeSettings, outbox: Outbox, notice: Notice) -> None:
        self._settings, self._outbox, self._notice = settings, outbox, notice
        self._recorder = Recorder(outbox)
        self._site = Collector(settings.sources, self._recorder.pods)
        self._delivery = Delivery(outbox, settings, time.monotonic(), random.Random())
        self._delivery.node_info["version"] = __version__
        self._uplink = Uplink(
            settings.node, settings.broker, self._delivery, settings.heartbeat, self._take_stock
        )
        self._snapshots: deque[tuple[Snapshot, float]] = deque()
        self._sighted, self._progressed = asyncio.Event(), asyncio.Event()
        self._last = Snapshot({}, False, None)
        self._disk, self._overflow = FaultLog(log), FaultLog(log)
        self._dropped, self._stream = outbox.counters.dropped, outbox.counters.stream
        self.save_running_time()
        self._take_stock()

    def save_running_time(self) -> None:
        self._delivery.count_running_time(time.monotonic())
        with suppress(DiskFault):
            self._outbox.save()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()

        def sighted(snapshot: Snapshot) -> None:
            self._snapshots.append((snapshot, time.time()))
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._sighted.set)

        with ExitStack() as running:
            if self._settings.http:
                from podcourier.edge.monitor import serving

                running.enter_context(serving(self._settings.http, lambda: self._condition))
            running.callback(self._record)
            running.enter_context(self._site.watching(sighted))
            await first_to_finish(self._keep_recording(), self._uplink.run())

    async def run_once(self, timeout: float) -> None:
        self._snapshots.append((await asyncio.to_thread(self._site.read_once), time.time()))
        self._record()
        if self._recorder.has_unwritten:
            raise PodcourierError(self._outbox.disk_error)
        # Only an agent that stays waits for its credentials to be mended.
        self._settings.broker.tls()
        self._settings.broker.password()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await first_to_finish(self._until_delivered(), self._uplink.run())
                if not self._last.error:
                    return
        if self._last.error:
            raise PodcourierError(self._last.error)
        raise NotDelivered(
            f"Not delivered yet: {counted(self._outbox.counters.held, 'record')} kept in {self._settings.state_dir} "
            "for the next run. Check that the broker and `podcourier cloud` run, or raise --timeout."
        )

    async def _until_delivered(self) -> None:
        # A run that has failed anyway does not wait for a link that is down.
        while not (self._delivery.is_settled or (self._last.error and self._uplink.error)):
            self._progressed.clear()
            await self._progressed.wait()

    async def _keep_recording(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_DISK_RETRY_S if self._outbox.disk_error else None):
                    await self._sighted.wait()
            self._sighted.clear()
            self._record()

    def _record(self) -> None:
        while self._snapshots:
            self._last, wall = self._snapshots.popleft()
            self._recorder.observe(self._last.records, wall)
        if self._outbox.disk_error and not self._recorder.has_unwritten:
            self.save_running_time()  # Only a write shows that the disk works again.
        self._recorder.write()
        self._delivery.outbox_is_current = self._last.whole and not self._recorder.has_unwritten
        self._take_stock()
        self._uplink.wake()

    def _take_stock(self) -> None:
        """Tell the log, `status`, monitoring and the cloud how things stand."""
        require_state(self._settings.state_dir)
        outbox, uplink = self._outbox, self._uplink
        if outbox.disk_error and not self._disk.current:
            self._sighted.set()  # Starts the retries.
        self._log_changes()
        problem = self._last.error or outbox.disk_error
        self._delivery.node_info["source_error"] = problem and clean_text(problem[:_SOURCE_ERROR_LENGTH])
        troubles = {"source_error": self._last.error, "disk_error": outbox.disk_error}
        self._notice.show(node=self._settings.node, link=uplink.state, link_error=uplink.error, **troubles)
        if self._settings.http:
            self._condition = EdgeCondition(
                node=self._settings.node,
                link=uplink.state,
                **troubles,
                pods=len(self._recorder.pods),
                backlog=outbox.counters.held,
                backlog_bytes=outbox.counters.change_bytes,
                oldest_at=outbox.oldest_time(),
                dropped=outbox.counters.dropped,
                last_ack_at=uplink.last_ack_at,
            )
        self._progressed.set()

    def _log_changes(self) -> None:
        counters = self._outbox.counters
        if self._outbox.disk_error:
            self._disk.report(self._outbox.disk_error)
        else:
            self._disk.clear("the state folder takes writes again")
        if counters.stream != self._stream:
            cause = "a day has passed" if counters.daily else "the cloud's copy may differ from this site"
            log.info("restating every pod, as %s", cause)
        elif counters.dropped > self._dropped:
            self._overflow.report(
                "The outbox is full, so the oldest history is dropped; each pod's status still gets through. "
                "Mend the link, or raise --outbox-limit."
            )
        elif not counters.held:
            self._overflow.clear(f"the backlog is delivered; changes dropped so far: {counters.dropped}")
        self._dropped, self._stream = counters.dropped, counters.stream


async def _with_agent(
    settings: EdgeSettings, job: Callable[[_Agent], Awaitable[None]], patient: bool
) -> None:
    """Open the state and do the job; begin again if the state is damaged, or, if `patient`, the disk full."""
    asyncio.get_running_loop().set_default_executor(DaemonThreads())
    disk = FaultLog(log)
    while True:
        try:
            with locked(settings.state_dir) as notice:
                try:
                    with open_state(settings.state_dir) as connection:
                        agent = _Agent(settings, Outbox(connection, settings.outbox_limit), notice)
                        try:
                            return await job(agent)
                        finally:
                            agent.save_running_time()
                except StateGone as loss:
                    log.warning("%s; starting afresh.", loss)
                except StateDamaged as damage:
                    kept = set_aside(settings.state_dir)
                    log.warning(
                        "The state is damaged (%s). It is set aside as %s; starting afresh.", damage, kept
                    )
        except DiskFault as fault:
            if not patient:
                raise
            disk.report(str(fault))
        await asyncio.sleep(_DISK_RETRY_S if disk.current else 0)


async def run_edge(settings: EdgeSettings, stop: asyncio.Event) -> None:
    await first_to_finish(_with_agent(settings, _Agent.run, patient=True), stop.wait())


async def run_edge_once(settings: EdgeSettings, stop: asyncio.Event, timeout: float) -> None:
    """Read the sources once. Return only when the cloud has acknowledged everything."""

    async def interrupted() -> None:
        await stop.wait()
        raise NotDelivered(
            f"Stopped before delivery. What was read waits in {settings.state_dir} for the next run."
        )

    await first_to_finish(
        _with_agent(settings, lambda agent: agent.run_once(timeout), patient=False), interrupted()
    )
