"""Starts and stops the demo's broker, cloud, receiver and agents."""

import asyncio
import fcntl
import logging
import shutil
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import platformdirs

from podcourier.cli.demo.loopback import LOOPBACK, serving
from podcourier.cli.demo.receiver import DemoReceiver
from podcourier.cli.demo.relay import BreakableRelay
from podcourier.cli.demo.samples import IMAGES, REGIONS, RULES, SampleSite
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.notify.settings import NotifySettings
from podcourier.cloud.process.routes import Route
from podcourier.cloud.service import CloudSettings, run_cloud
from podcourier.cloud.store.database import Database, open_store
from podcourier.cloud.web.settings import WebSettings
from podcourier.edge.agent import EdgeSettings, run_edge
from podcourier.edge.collector import Collector
from podcourier.edge.sources.settings import SourceSettings
from podcourier.errors import PodcourierError
from podcourier.http_socket import http_url, listen
from podcourier.link.broker import Broker
from podcourier.link.embedded import embedded_broker
from podcourier.logs import configure_logs
from podcourier.tasks import DaemonThreads, first_to_finish

REAL_SITE = "your-site"
LOG_FILE = "demo.log"
ALERT_AFTER_S = 1.0
_FIRST_FOLDER = "demo"
_DEFAULT_PORT = 8080
_HEARTBEAT_S = 3.0
_SAMPLE_INTERVAL_S = 0.25
_STOP_TIMEOUT_S = 20


@dataclass(frozen=True)
class DemoSystem:
    database: Database
    dashboard_url: str
    folder: Path
    min_pods: dict[str, int]  # By node: the fewest pods that it has once it has reported.
    sites: dict[str, SampleSite]
    relays: dict[str, BreakableRelay]
    receiver: DemoReceiver
    threads: list[Future[None]]

    def raise_failure(self) -> None:
        for thread in self.threads:
            if thread.done():
                thread.result()


@contextmanager
def _claim_folder() -> Iterator[Path]:
    """Lock and empty a folder for this demo. If a running demo holds it, try the next."""
    demos = platformdirs.user_cache_path("podcourier")
    for number in count(1):
        folder = demos / (_FIRST_FOLDER if number == 1 else f"{_FIRST_FOLDER}-{number}")
        with ExitStack() as cleanup:
            try:
                demos.mkdir(parents=True, exist_ok=True)
                lock = cleanup.enter_context(folder.with_suffix(".lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(mode=0o700)
            except BlockingIOError:
                continue
            except OSError as error:
                raise PodcourierError(
                    f"Cannot make the demo's folder {folder}: {error.strerror}. "
                    "Set XDG_CACHE_HOME to a folder that you can write to."
                ) from error
            yield folder
            return


def claim_port(host: str, port: int) -> int:
    """Check that `port` is free, or with 0 reserve one for a server that binds it within a minute."""
    with listen(host, port) as listener:
        address = listener.getsockname()[:2]
        if port == 0:  # Closing first leaves the port in TIME_WAIT, and the kernel does not hand those out.
            with socket.create_connection(address):
                listener.accept()[0].close()
        return int(address[1])


def dashboard_settings(given: WebSettings | None, default_port: int) -> WebSettings:
    """A port that the user chose must be free. If the default port is taken, use any free one."""
    if given:
        return replace(given, port=claim_port(given.host, given.port))
    try:
        return WebSettings(LOOPBACK, claim_port(LOOPBACK, default_port))
    except PodcourierError:
        return WebSettings(LOOPBACK, claim_port(LOOPBACK, 0))


@contextmanager
def _in_thread(work: Callable[[threading.Event], None]) -> Iterator[Future[None]]:
    stop = threading.Event()
    thread = DaemonThreads().submit(work, stop)
    try:
        yield thread
    finally:
        stop.set()
        thread.exception(_STOP_TIMEOUT_S)


def _edge(node: str, port: int, folder: Path, sources: SourceSettings) -> EdgeSettings:
    broker = Broker.parse(f"mqtt://{LOOPBACK}:{port}")
    return EdgeSettings(
        node=node, broker=broker, state_dir=folder / node, sources=sources, heartbeat=_HEARTBEAT_S
    )


async def _run_edges(
    edges: list[EdgeSettings], relays: Iterable[BreakableRelay], stop: threading.Event
) -> None:
    stopping = asyncio.Event()

    async def agents() -> None:
        await asyncio.gather(*(run_edge(edge, stopping) for edge in edges))

    stopped = asyncio.wrap_future(DaemonThreads().submit(stop.wait))
    stopped.add_done_callback(lambda _: stopping.set())
    await first_to_finish(agents(), *(relay.serve() for relay in relays))


@contextmanager
def running_system(real: SourceSettings, web: WebSettings | None) -> Iterator[DemoSystem]:
    min_pods = dict.fromkeys(REGIONS, len(IMAGES))
    if real.specs:
        first = Collector(real).read_once()
        if first.error and not first.records:
            raise PodcourierError(first.error)
        min_pods[REAL_SITE] = min(len(first.records), 1)
    with ExitStack() as running:
        folder = running.enter_context(_claim_folder())
        # Only the first demo tries the default port: two that start together would both find it free.
        web = dashboard_settings(web, _DEFAULT_PORT if folder.name == _FIRST_FOLDER else 0)
        with redirect_stderr(running.enter_context((folder / LOG_FILE).open("w"))):
            configure_logs("info", "text")
        running.callback(logging.disable)
        # Never 1883: a real agent would find the demo there, and hand its backlog to a throwaway store.
        broker = Broker.parse(f"mqtt://{LOOPBACK}:{claim_port(LOOPBACK, 0)}")
        running.enter_context(embedded_broker(broker.port))
        database = running.enter_context(closing(open_store(str(folder / "demo.db"))))
        label_sites(database, {node: {"kind": "shop", "region": region} for node, region in REGIONS.items()})
        (rules := folder / "rules.yaml").write_text(RULES)
        url, receiver = http_url(web.host, web.port), DemoReceiver()
        notify = NotifySettings((Route(running.enter_context(serving(receiver.answer))),), dashboard_url=url)
        cloud = CloudSettings(
            broker=broker, db=str(database), web=web, rules=rules, alert_after=ALERT_AFTER_S, notify=notify
        )
        threads = [running.enter_context(_in_thread(lambda stop: run_cloud(cloud, stop)))]

        sites = {node: SampleSite(node) for node in REGIONS}
        relays = {
            node: BreakableRelay(running.enter_context(socket.create_server((LOOPBACK, 0))), broker.port)
            for node in sites
        }
        edges = [_edge(REAL_SITE, broker.port, folder, real)] if real.specs else []
        for node, site in sites.items():
            kubelet = f"kubelet:{running.enter_context(serving(site.answer))}"
            sample = SourceSettings(specs=(kubelet,), interval=_SAMPLE_INTERVAL_S, crash_logs=True)
            edges.append(_edge(node, relays[node].port, folder, sample))
        threads.append(
            running.enter_context(
                _in_thread(lambda stop: asyncio.run(_run_edges(edges, relays.values(), stop)))
            )
        )
        yield DemoSystem(database, url, folder, min_pods, sites, relays, receiver, threads)
