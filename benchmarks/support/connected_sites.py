"""Simulated sites that each have a TLS connection, a certificate and a will of their own.

Each runs the edge's own `Delivery` over an outbox in memory, and connects with the edge's time-outs and backoff.
It writes MQTT's three packets itself, since the edge's client takes a thread for each attempt to connect.
"""

import asyncio
import random
import re
import resource
import ssl
import time
from asyncio import sslproto
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from benchmarks.support.environment import WrongResult
from benchmarks.support.fleet import stream_of
from podcourier import __version__
from podcourier.backoff import backoff
from podcourier.edge.state.database import in_memory
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.uplink.connection import keepalive_for
from podcourier.edge.uplink.delivery import DAY_S, Delivery, DeliverySettings
from podcourier.edge.uplink.headers import new_conn
from podcourier.enroll.authority import open_authority
from podcourier.enroll.broker_folder import write_acl_and_crl
from podcourier.link.async_client import CONNECT_TIMEOUT_S, client_id
from podcourier.link.broker import Broker
from podcourier.link.credentials import tls_context
from podcourier.link.splitter import Splitter
from podcourier.link.transport import HANDSHAKE_TIMEOUT_S, TCP_TIMEOUT_S
from podcourier_schemas import Ack, decode
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S, KIB, MIB
from tests.enroll.fleets import EnrolledFleet
from tests.support.network.flood import packet

_CONNECT, _PUBLISH, _SUBSCRIBE = 0x10, 0x30, 0x82
_VERSION_AND_FLAGS = b"\x04\x06"  # MQTT 3.1.1, with a clean session and a will.
_ACCEPTED, _GRANTED = b"\x20\x02\x00\x00", b"\x90\x03\x00\x01\x00"
_OTHER_FILES = 200
_POLL_EVERY_S = 0.25
_DEADLINE_S = 600

sslproto.SSLProtocol.max_size = 4 * KIB  # asyncio would fill 256 KiB for each connection.


def _field(value: str | bytes) -> bytes:
    content = value.encode() if isinstance(value, str) else value
    return len(content).to_bytes(2) + content


def allow_open_files(broker: EnrolledFleet, sites: int) -> None:
    """Take the limit that install.sh gives Mosquitto's unit, or else the machine's. A broker inherits it."""
    (installed,) = re.findall(r"LimitNOFILE=(\d+)", (broker.folder("broker") / "install.sh").read_text())
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if (limit := min(int(installed), hard)) < sites + _OTHER_FILES:
        raise WrongResult(f"{limit:,} open files are too few for {sites:,} sites. Raise `ulimit -Hn`.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))


def issue_logins(broker: EnrolledFleet, nodes: Iterable[str], retired: int) -> dict[str, ssl.SSLContext]:
    """Certificates from the fleet's CA, without the sites' folders. Retired sites lengthen the ACL and the CRL."""
    now, file, logins = datetime.now(UTC), broker.out / "login.pem", {}
    with open_authority(broker.out, None, now) as authority:
        for name in (f"retired-{number}" for number in range(retired)):
            authority.issue(name, now, DAY_S)
            authority.ledger.revoke(name, now)
        write_acl_and_crl(broker.folder("broker"), authority)
        for node in nodes:
            pair = authority.issue(node, now, 365 * DAY_S)
            file.write_text(pair.certificate_pem + pair.key_pem)
            logins[node] = tls_context(broker.ca, file, None)
            file.unlink()
    return logins


class Site:
    def __init__(self, node: str, login: ssl.SSLContext, stored: int, backlog: Sequence[Json]) -> None:
        """The cloud has `stored` records of its stream."""
        self.node, self._login = node, login
        self._outbox = Outbox(in_memory(), MIB, lambda: stream_of(node))
        self._outbox.counters.acked = self._outbox.counters.sent = stored
        self._outbox.add(backlog)
        self.delivery = Delivery(self._outbox, DeliverySettings(), time.monotonic(), random.Random())
        self.delivery.node_info["version"] = __version__
        self.delivery.outbox_is_current = True
        self.logins = self.failed_connections = self.reports = self._failures_in_a_row = 0
        self._publish: Callable[[bytes], None] = lambda _: None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def backlog(self) -> int:
        return self._outbox.counters.held

    def change(self, record: Json) -> None:
        self._outbox.add([record])
        self._send_if_due()

    def move_heartbeat(self, to: float) -> None:
        self.delivery._heartbeat_at = to
        self._send_if_due()

    async def run(self, broker: Broker) -> None:
        while True:
            with suppress(OSError, EOFError):  # A time-out is an OSError too.
                await self._run_connection(broker)
            self.delivery.disconnected()
            self.failed_connections += 1
            self._failures_in_a_row += 1
            await asyncio.sleep(backoff(self._failures_in_a_row, 1, DEFAULT_HEARTBEAT_S))

    async def _run_connection(self, broker: Broker) -> None:
        conn, up, down = (
            new_conn(),
            _field(broker.topics.up(self.node)),
            _field(broker.topics.down(self.node)),
        )
        header = _field("MQTT"), _VERSION_AND_FLAGS, keepalive_for(DEFAULT_HEARTBEAT_S).to_bytes(2)
        login = packet(
            _CONNECT, b"".join([*header, _field(client_id("edge")), up, _field(self.delivery.bye(conn))])
        )
        subscription = packet(_SUBSCRIBE, b"\x00\x01" + down + b"\x00")
        async with asyncio.timeout(TCP_TIMEOUT_S):
            reader, writer = await asyncio.open_connection(broker.host, broker.port)
        try:
            await writer.start_tls(
                self._login, server_hostname=broker.host, ssl_handshake_timeout=HANDSHAKE_TIMEOUT_S
            )
            for request, answer in ((login, _ACCEPTED), (subscription, _GRANTED)):
                writer.write(request)
                async with asyncio.timeout(CONNECT_TIMEOUT_S):
                    if await reader.readexactly(len(answer)) != answer:
                        raise WrongResult(f"the broker refuses {self.node}")
            self.logins += 1
            self._publish = lambda payload: writer.write(packet(_PUBLISH, up + payload))
            self.delivery.connected(conn, time.monotonic())
            self._send_if_due()
            splitter = Splitter(lambda _, payload, __: self._receive(payload))
            while chunk := await reader.read(KIB):
                splitter.feed(chunk)
        finally:
            if self._timer:
                self._timer.cancel()
            writer.transport.abort()

    def _receive(self, payload: bytes) -> None:
        self.delivery.handle_ack(Ack.model_validate(decode(payload)), time.monotonic())
        if self.delivery.is_answered:
            self._failures_in_a_row = 0
        self._send_if_due()

    def _send_if_due(self) -> None:
        now = time.monotonic()
        if payload := self.delivery.next_report(now, time.time()):
            self.reports += 1
            self._publish(payload)
        if self._timer:
            self._timer.cancel()
        if self.delivery.wake_at > now:
            self._timer = asyncio.get_running_loop().call_at(self.delivery.wake_at, self._send_if_due)


@asynccontextmanager
async def connected(sites: Iterable[Site], broker: Broker) -> AsyncIterator[None]:
    """They all begin to connect at the same moment."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(site.run(broker)) for site in sites]
        yield
        for task in tasks:
            task.cancel()


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(_DEADLINE_S):
        while not condition():
            await asyncio.sleep(_POLL_EVERY_S)
