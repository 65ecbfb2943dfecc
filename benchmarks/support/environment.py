"""The servers and processes of one benchmark, and checks on what they stored."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from podcourier.cloud.store.database import Database
from tests.enroll.fleets import EnrolledFleet
from tests.support.programs import PODCOURIER, TOOLS, Process, wait_until
from tests.support.releases import installed_release
from tests.support.samples.sites import rows
from tests.support.servers import ControlPlane, Mosquitto, Postgres

_AnyBroker = Mosquitto | EnrolledFleet

DATABASES = ("SQLite", "Postgres")
NOW, EARLIER = "now", "0.1.0"  # A machine's speed varies, so the two are compared within one run.
# The queue's limits are those that `podcourier enroll` writes.
_BROKER_SETTINGS = "allow_anonymous true\nmax_queued_messages 1000000\nmax_queued_bytes 1073741824"
# Only memory and checkpoints are sized; fsync and synchronous_commit stay on.
_POSTGRES_SETTINGS = {"shared_buffers": "2GB", "max_wal_size": "8GB"}


class WrongResult(Exception):
    """The benchmark's result was incorrect, so its timing is meaningless."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongResult(f"{what}: found {found}, expected {wanted}")


def scalar(db: str, query: str) -> Any:
    with closing(Database(db, read_only=True)) as database:
        return rows(database, query)[0][0]


def _history_rows(db: str) -> int:
    return scalar(db, "SELECT count(*) FROM history")


def expect_history(db: str, count: int) -> None:
    """Nothing was lost, and nothing doubled."""
    expect("history rows", _history_rows(db), count)


def wait_for_history(db: str, count: int) -> None:
    wait_until(lambda: _history_rows(db) >= count, what=f"{count} history rows")


def is_judged(db: str) -> bool:
    """The assessor has read all that is stored, and no site's time waits to be filled in."""
    waiting = "a.node IS NULL OR a.behind OR a.node_seq <> n.seq OR a.unknown_from IS NOT NULL"
    return not scalar(
        db, f"SELECT count(*) FROM node_rows n LEFT JOIN assessed_nodes a USING (node) WHERE {waiting}"
    )


def credentials(broker: EnrolledFleet, holder: str) -> list[Any]:
    identity = ["--cert-file", broker.certificate(holder), "--key-file", broker.key(holder)]
    return ["--ca-file", broker.ca, *identity]


def program(release: str) -> list[Any]:
    """The command of this tree, or of an earlier release."""
    return PODCOURIER if release == NOW else installed_release(release, TOOLS.parent / "releases" / release)


class Environment(ExitStack):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self._scale = scale
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="podcourier-bench-")))

    def scaled(self, count: int, least: int = 1) -> int:
        return max(round(count * self._scale), least)

    def path(self, name: str) -> Path:
        return self.folder / f"{secrets.token_hex(3)}-{name}"

    @cached_property
    def postgres(self) -> Postgres:
        server = Postgres()
        self.callback(server.remove)
        for name, value in _POSTGRES_SETTINGS.items():
            server.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        server.crash()
        server.start()
        return server

    @contextmanager
    def database(self, kind: str) -> Iterator[str]:
        """A value for --db. It is dropped afterwards, so that its background work cannot skew the next figure."""
        if kind == "SQLite":
            (folder := self.path("store")).mkdir()
            yield str(folder / "store.db")
            shutil.rmtree(folder)
        else:
            yield (url := self.postgres.new_database())
            self.postgres.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    @contextmanager
    def broker(self) -> Iterator[Mosquitto]:
        server = Mosquitto(self.folder, _BROKER_SETTINGS)
        try:
            yield server
        finally:
            server.kill()

    @contextmanager
    def tls_broker(self, *sites: str) -> Iterator[EnrolledFleet]:
        """As `podcourier enroll` sets it up, but on loopback."""
        server = EnrolledFleet(self.path("fleet"), *sites)
        server.configure(f"listener {server.port}", f"listener {server.port} 127.0.0.1")
        try:
            yield server.start()
        finally:
            server.stop()

    @contextmanager
    def control_plane(self) -> Iterator[ControlPlane]:
        plane = ControlPlane(self.path("control-plane"))
        try:
            yield plane
        finally:
            plane.down()

    @contextmanager
    def running(self, command: list[Any], ready: str, **settings: Any) -> Iterator[Process]:
        """Start a process, and yield it once its log contains `ready`."""
        process = Process(command, self.path("log"), **settings)
        try:
            process.wait_for_log(ready)
            yield process
        finally:
            process.kill()
            if "Traceback" in process.log:
                raise WrongResult(process.log)

    def cloud(
        self, broker: _AnyBroker, db: str, *flags: Any, release: str = NOW
    ) -> AbstractContextManager[Process]:
        command = [*program(release), "cloud", "--broker", broker.url, "--db", db, *flags]
        return self.running(command, "listening")

    @contextmanager
    def edge(
        self, broker: _AnyBroker, node: str, source: str, *flags: Any, release: str = NOW
    ) -> Iterator[Process]:
        site = ["--node", node, "--source", source, "--state-dir", self.state_dir(node)]
        command = [*program(release), "edge", "--broker", broker.url, *site, *flags]
        with self.running(command, "online") as process:
            yield process
        shutil.rmtree(self.state_dir(node))

    def state_dir(self, node: str) -> Path:
        return self.folder / node
