"""The servers and processes of one benchmark, and what they use of the machine."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from podcourier.cloud.store.database import Database
from tests.support.programs import PODCOURIER, Process
from tests.support.servers import ControlPlane, Mosquitto, Postgres
from tests.support.sites import rows

DATABASES = ("SQLite", "Postgres")
MB = 1e6
# The queue's limits are those that `podcourier enroll` writes.
_BROKER_SETTINGS = "allow_anonymous true\nmax_queued_messages 1000000\nmax_queued_bytes 1073741824"
# Only memory and checkpoints are sized; fsync and synchronous_commit stay on.
POSTGRES_SETTINGS = {"shared_buffers": "2GB", "max_wal_size": "8GB"}


class WrongResult(Exception):
    """The work was not done right, so its speed means nothing."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongResult(f"{what}: found {found}, expected {wanted}")


def scalar(db: str, query: str) -> Any:
    with closing(Database(db, read_only=True)) as database:
        return rows(database, query)[0][0]


def cpu_seconds(pid: int) -> float:
    """With those of its children, living or not."""
    parent, total = psutil.Process(pid), 0.0
    for process in (parent, *parent.children()):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def memory(pid: int, peak: bool = False) -> int:
    """Resident bytes."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM" if peak else "VmRSS"].split()[0]) * 1024


class Rig(ExitStack):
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
        for name, value in POSTGRES_SETTINGS.items():
            server.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        server.crash()
        server.start()
        return server

    @contextmanager
    def database(self, kind: str) -> Iterator[str]:
        """A value for --db. It is dropped afterwards, so that no work of its own runs into the next figure."""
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
    def control_plane(self) -> Iterator[ControlPlane]:
        plane = ControlPlane(self.path("control-plane"))
        try:
            yield plane
        finally:
            plane.down()

    @contextmanager
    def running(self, command: list[Any], ready: str, **settings: Any) -> Iterator[Process]:
        """From when its log shows `ready`."""
        process = Process(command, self.path("log"), **settings)
        try:
            process.wait_for_log(ready)
            yield process
        finally:
            process.kill()
            if "Traceback" in process.log:
                raise WrongResult(process.log)

    @contextmanager
    def cloud(self, broker: Mosquitto, db: str, *flags: Any) -> Iterator[Process]:
        with self.running(
            [*PODCOURIER, "cloud", "--broker", broker.url, "--db", db, *flags], "listening"
        ) as it:
            yield it

    @contextmanager
    def edge(self, broker: Mosquitto, node: str, source: str, *flags: Any) -> Iterator[Process]:
        place = [
            "--node",
            node,
            "--source",
            source,
            "--broker",
            broker.url,
            "--state-dir",
            self.folder / node,
        ]
        with self.running([*PODCOURIER, "edge", *place, *flags], "online") as process:
            yield process


def replace_file(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    draft.rename(path)
