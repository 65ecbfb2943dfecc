"""A site's machine on a virtual clock, with the real edge joined to the real ingest. Times are seconds."""

import itertools
import random
import sqlite3
from contextlib import contextmanager
from datetime import UTC, datetime

from sqlalchemy import select

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store.schema import tables, views
from podcourier.edge.state.database import prepare
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import Recorder
from podcourier.edge.state.runs import Clocks, RunLog
from podcourier.edge.uplink.delivery import Delivery, DeliverySettings
from podcourier_schemas import Ack, decode
from podcourier_schemas.times import format_time
from tests.support.pair import START
from tests.support.samples.sites import record

HEARTBEAT = 30


def read(database, table, *columns):
    """Rows in the order of their storing, with each time as whole seconds since START."""
    query = select(*table.c[columns]).order_by(table.c.get("id"))
    with database.reading() as connection:
        return [
            tuple(round(each.timestamp() - START) if isinstance(each, datetime) else each for each in row)
            for row in connection.execute(query)
        ]


def outages(database):
    spells = read(database, tables.node_history_rows, "state", "since", "until", "outage_kind")
    assert all(earlier[2] == later[1] for earlier, later in itertools.pairwise(spells))
    return [spell[1:] for spell in spells if spell[0] == "offline"]


def downtimes(database):
    return read(database, tables.downtime_rows, "kind", "since", "until")


def changes(database):
    return read(database, views.history, "name", "happened_at", "offline")


class Machine:
    """`now` is the true time. It starts at 0, an hour after the boot, with a till that runs."""

    def __init__(self, database, clock_error=0):
        self.database, self.clock_error = database, clock_error
        self.now = self.listening_since = self.slept = self.delay = 0
        self.is_heard = self.cloud_runs = True
        self.delivery = None
        self._ids = itertools.count(1)
        self.pods = {}
        self.wipe()
        self.boot(ago=3600)
        self.run_pod("till")

    def wipe(self, image=None):
        self.disk = sqlite3.connect(":memory:", isolation_level=None)
        self.disk.deserialize(image) if image else prepare(self.disk)

    def boot(self, ago=0):
        self._boot, self._booted_at, self.slept = next(self._ids), self.now - ago, 0

    def _clocks(self):
        uptime = self.now - self._booted_at
        return Clocks(uptime, uptime - self.slept, START + self.now + self.clock_error)

    def start(self):
        self.outbox = Outbox(self.disk, 10**9)
        self._recorder = Recorder(self.outbox)
        self.runs = RunLog(self.outbox, self._boot, self._clocks())
        self.outbox.save()
        settings = DeliverySettings(heartbeat=HEARTBEAT)
        self.delivery = Delivery(self.outbox, settings, self._clocks().monotonic, random.Random(0))
        self.delivery.uptime_at, self.delivery.outbox_is_current = self.runs.uptime_at, True
        self.delivery.node_info["version"] = "test"
        self._read(missed=True)
        self.connect()
        return self

    def stop(self):
        self.runs.stop(self._clocks())
        self.outbox.save()
        self.send(self.delivery.bye(self._conn, clean=True))
        self.delivery = None

    def kill(self):
        self.send_will()
        self.delivery = None

    def lose_power(self):
        self.delivery = None

    @contextmanager
    def frozen(self, asleep=0):
        """The agent does nothing meanwhile. For `asleep` seconds of that, the machine is suspended."""
        delivery, self.delivery = self.delivery, None
        self.wait(asleep)
        yield
        self.delivery, self.slept = delivery, self.slept + asleep
        self._read()
        self.connect()

    def send_will(self):
        self.send(self.delivery.bye(self._conn))

    def connect(self):
        self._conn = f"conn-{next(self._ids)}"
        self.delivery.connected(self._conn, self._clocks().monotonic)
        self._talk()

    def restore_link(self):
        self.is_heard = True
        self.connect()

    def start_cloud(self):
        self.cloud_runs, self.listening_since = True, self.now

    def _site_time(self):
        return format_time(datetime.fromtimestamp(self._clocks().wall, UTC))

    def run_pod(self, name, uid=None):
        self._set(record(name, uid=uid), {"running": {"startedAt": self._site_time()}})

    def crash(self, name):
        ended = {"terminated": {"exitCode": 1, "finishedAt": self._site_time()}}
        self._set(record(name, waiting="Error"), ended)

    def relabel(self, name):
        pod = self.pods[f"uid-{name}"]
        self.pods[pod["UID"]] = pod | {"Pod": pod["Pod"] | {"metadata": {"labels": {"at": str(self.now)}}}}
        self._read()

    def _set(self, pod, state):
        pod["Status"]["containerStatuses"][0]["state"] = state
        pod["Status"]["conditions"][0]["lastTransitionTime"] = self._site_time()
        self.pods[pod["UID"]] = pod
        self._read()

    def _read(self, missed=False):
        if self.delivery:
            self.runs.tick(clocks := self._clocks())
            pods = dict.fromkeys(self._recorder.pods) | self.pods
            self._recorder.observe(pods, clocks.wall, self.runs.stamp(clocks.wall, missed))
            self._recorder.write()
            self._talk()

    def send(self, payload):
        if not (self.is_heard and self.cloud_runs):
            return []
        message = DecodedMessage.of("shop", payload)
        outcome = Ingest(self.database).store([message], START + self.now + self.delay)
        assert not outcome.rejects
        return outcome.acks

    def _talk(self):
        while self.delivery:
            self.runs.tick(clocks := self._clocks())
            self.delivery.node_info["runs"] = self.runs.for_report()
            if not (payload := self.delivery.next_report(clocks.monotonic, clocks.wall)):
                return
            for _, ack in self.send(payload):
                self.delivery.handle_ack(Ack.model_validate(decode(ack)), clocks.monotonic)
            if self.delivery.is_settled:
                self.runs.forget_earlier()

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = min(self.now + 5, end)
            self._talk()
            if self.cloud_runs:
                Ingest(self.database).expire(START + self.listening_since, *[START + self.now] * 2)
