"""An edge and a cloud joined in memory, on a clock that the test moves."""

import random

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import Recorder
from podcourier.edge.uplink.delivery import Delivery, DeliverySettings
from podcourier.edge.uplink.headers import new_conn
from podcourier_schemas import Ack, decode
from tests.support.samples.sites import rows

START = 4_000_000_000  # The views use the real clock, by which its heartbeats are then never overdue.


class Pair:
    def __init__(self, disk, database):
        self.disk, self.database, self.now = disk, database, 0.0
        self.reports, self.acks = [], []
        self.passes = lambda payload: True
        self.restart()

    def restart(self, limit=10**9, sends_output=True, **settings):
        self.outbox = Outbox(self.disk, limit)
        self.recorder = Recorder(self.outbox)
        self.delivery = Delivery(
            self.outbox, DeliverySettings(**settings), self.now, random.Random(0), sends_output
        )
        self.delivery.outbox_is_current = True
        self.delivery.connected(new_conn(), self.now)

    def see(self, *records):
        pods = {record["UID"]: record for record in records}
        self.recorder.observe(dict.fromkeys(self.recorder.pods) | pods, START + self.now)
        self.recorder.write()

    def step(self):
        """Advance to the next report. The cloud answers it, unless `passes` drops it."""
        while not (payload := self.delivery.next_report(self.now, START + self.now)):
            self.now = self.delivery.wake_at
        self.reports.append(payload)
        if self.passes(payload):
            [(_, ack)] = (
                Ingest(self.database).store([DecodedMessage.of("site", payload)], START + self.now).acks
            )
            self.acks.append(ack)
            self.delivery.handle_ack(Ack.model_validate(decode(ack)), self.now)
        return decode(payload)

    def settle(self):
        for _ in range(1000):
            self.step()
            if self.delivery.is_settled:
                return
        raise AssertionError("it never settles")

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.step()

    def rows(self, query):
        return rows(self.database, query)
