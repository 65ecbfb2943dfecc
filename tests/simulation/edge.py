"""A site and its agent: the real recorder, outbox and delivery, on an in-memory disk."""

import itertools
import sqlite3

from podcourier.edge.pods.captured import CrashLog
from podcourier.edge.state.database import prepare
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import Recorder
from podcourier.edge.state.runs import Clocks, RunLog
from podcourier.edge.uplink.delivery import Delivery
from podcourier_schemas import Ack, decode
from tests.simulation.network import START

REMOVED = None


def record(uid, version):
    """Each change has a number of its own, as the restart count. A negative one is a record to reject."""
    count = version if version > 0 else f"bad {version}"
    status = {"phase": "Running", "containerStatuses": [{"name": "app", "restartCount": count}]}
    return {"UID": uid, "Name": f"pod-{uid}", "Namespace": "default", "Status": status}


def crash_log(uid, version):
    """One change in three has a log. There are few texts, so most are repeats."""
    if version and version % 3 == 0:
        return CrashLog(uid, "app", f"#{version}", f"text {version % 4} " * 9)
    return None


class Edge:
    def __init__(self, node, world, settings, outbox_limit, as_record=record):
        self._as_record = as_record
        self.node, self.settings, self._outbox_limit = node, settings, outbox_limit
        self._timeline, self._broker, self._rng = world.timeline, world.broker, world.rng
        self.site = {}  # What really runs: each pod's version, by UID.
        self.recorded = []  # The expected history, as (uid, version). It does not rely on the agent's diff.
        self.found_at_starts = []  # For each start of the agent, the set of changes in its first reading.
        self._on_disk, self._in_memory, self._unwritten = {}, {}, []
        self.clock_error = 0.0
        self._boot, self._booted_at = 1, -100
        self.kill_chance, self.has_logs = 0.0, False
        self.source_works = self.has_link = True
        self.delivery = self._conn = self.outbox = None
        self._wakes = itertools.count()
        self.replace_disk(None)
        self._broker.edges.append(self)

    def _token(self):
        return f"{self._rng.getrandbits(48):012x}"

    def replace_disk(self, image):
        self.disk = sqlite3.connect(":memory:", isolation_level=None)
        if image:
            self.disk.deserialize(image)
        else:
            prepare(self.disk)

    def fill_disk(self, is_full):
        self.disk.execute(f"PRAGMA query_only = {is_full}")
        self.read_source()

    def start(self):
        if self.delivery:
            return
        self.disk.execute("PRAGMA query_only = false")
        self.outbox = Outbox(self.disk, self._outbox_limit, self._token)
        self._recorder = Recorder(self.outbox)
        self.delivery = Delivery(self.outbox, self.settings, self._timeline.now, self._rng)
        self._runs = RunLog(self.outbox, self._boot, self._clocks())
        self._ticked_at = self._timeline.now
        self.outbox.save()
        self.delivery.node_info |= {"version": "1", "runs": self._runs.for_report()}
        self.delivery.uptime_at = self._runs.uptime_at
        self._in_memory, self._unwritten, self._has_read = dict(self._on_disk), [], False
        self.read_source()
        self.connect()

    def kill(self):
        self.disconnect()
        self.delivery = None

    def shut_down(self):
        """The agent stops cleanly, and the machine with it. The next `start` is in a new boot."""
        self._tick()
        self._runs.stop(self._clocks())
        self.outbox.save()
        if self._conn:
            self._will = self.delivery.bye(self._conn, clean=True)
        self.kill()
        self.reboot()

    def reboot(self):
        self.kill()
        self._boot, self._booted_at = self._boot + self._rng.randrange(1, 10**6), self._timeline.now

    def _clocks(self, ago=0):
        now = self._timeline.now - ago
        return Clocks(now - self._booted_at, now, self._wall() - ago)

    def _tick(self):
        """Make up for the agent's ticks since the last call, without which it would take itself for frozen."""
        for ago in range(int(self._timeline.now - self._ticked_at), -1, -1):
            self._runs.tick(self._clocks(ago))
        self._ticked_at = self._timeline.now

    def _dies_here(self):
        """Maybe kill the agent between two steps, and return whether it is dead."""
        if self._rng.random() < self.kill_chance:
            self.kill()
            self._timeline.after(self._rng.uniform(0, 20), self.start)
        return self.delivery is None

    def connect(self):
        if self.delivery and self.has_link and not self._conn:
            self._conn = self._token()
            self._will = self.delivery.bye(self._conn)
            self.delivery.connected(self._conn, self._timeline.now)
            self.send()

    def disconnect(self, is_noticed=True):
        if self._conn:
            self._conn = None
            self.delivery.disconnected()
            if is_noticed:
                self._broker.up(self.node, self._will)

    def read_source(self):
        if not self.delivery:
            return
        self._tick()
        if self.source_works:
            gone = {uid: None for uid in self._recorder.pods if uid not in self.site}
            pods = gone | {uid: self._as_record(uid, version) for uid, version in self.site.items()}
            self._recorder.observe(pods, self._wall(), self._runs.stamp(self._wall(), not self._has_read))
            changes = [(uid, REMOVED) for uid in self._in_memory if uid not in self.site]
            changes += [pod for pod in self.site.items() if self._in_memory.get(pod[0]) != pod[1]]
            self._unwritten += changes
            if self.has_logs:
                self._recorder.capture(filter(None, itertools.starmap(crash_log, changes)), self._wall())
            if not self._has_read:
                self.found_at_starts.append(set(changes))
            self._in_memory, self._has_read = dict(self.site), True
        if self._dies_here():
            return
        self._recorder.write()
        if not self._recorder.has_unwritten:
            self.recorded += self._unwritten
            self._on_disk, self._unwritten = self._in_memory, []
        self.delivery.outbox_is_current = self._has_read and not self._recorder.has_unwritten
        if not self._dies_here():
            self.send()

    def _wall(self):
        return START + self._timeline.now + self.clock_error

    def send(self):
        if not self._conn:
            return
        if self.delivery.is_settled:
            self._runs.forget_earlier()
            self.delivery.node_info["runs"] = self._runs.for_report()
        payload = self.delivery.next_report(self._timeline.now, self._wall())
        if payload and self._dies_here():
            return
        if payload:
            self._broker.report(self, payload)
        self._wake = next(self._wakes)
        self._timeline.after(self.delivery.wake_at - self._timeline.now + 1e-6, self._woken, self._wake)

    def _woken(self, wake):
        if wake == self._wake:
            self.send()

    def receive(self, payload):
        if not self._conn or self._dies_here():
            return
        before = self.disk.serialize() if self._rng.random() < self.kill_chance else None
        stream = self.outbox.counters.stream
        self.delivery.handle_ack(Ack.model_validate(decode(payload)), self._timeline.now)
        if before and stream == self.outbox.counters.stream:  # A power cut: an ack's write is not synced.
            self.kill()
            self.replace_disk(before)
            self._timeline.after(self._rng.uniform(0, 20), self.start)
        elif not self._dies_here():
            self.send()
