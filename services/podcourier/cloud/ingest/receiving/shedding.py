"""Decides when a site has had more than its share of the consumer's time. No I/O; times are seconds.

Work that stores new records is never limited, so a backlog goes at full speed. All other work is
*waste*: heartbeats, probes, byes, junk, rejected records, and reports that repeat or skip records.
A site may waste WASTE_SHARE of the time, and WASTE_BURST_S beyond that. Past this it is paused until it is
within them again. Of what it sends in a pause only the newest message is kept, and the rest are shed undecoded.

An edge has one report in flight and a heartbeat every few seconds, so it wastes a small part of its share.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from podcourier.cloud.ingest.decoding import DecodedMessage, Reject
from podcourier.cloud.ingest.transaction import Outcome
from podcourier.text.terminal import printable
from podcourier_schemas import decode
from podcourier_schemas.limits import NAME_LENGTH

log = logging.getLogger(__name__)

WASTE_SHARE = 0.05
WASTE_BURST_S = 2.0
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 10.0
# The time of decoding is measured. The transaction's is shared by the batch, so these estimate it.
_MESSAGE_S, _RECORD_S = 100e-6, 20e-6
_FAILURE_S = 0.01  # A report that fails in the transaction is isolated in several more.
# For a row of node_history or of downtimes. No budget counts those, so this bounds them, to about 250 MB a day.
_STATE_ROW_S = 0.002
_FORGET_EVERY_S = 10  # Often, since a flood may use a new name for each message.
_LOG_EVERY_S = 60
_SITES_LOGGED = 5


class Work(NamedTuple):
    node: str  # As in the topic. The message's is cleaned if it is no node's name.
    message: DecodedMessage
    decoding_s: float

    @property
    def seconds(self) -> float:
        records = len(self.message.records) + len(self.message.latest)
        return self.decoding_s + _MESSAGE_S + _RECORD_S * records


@dataclass(slots=True)
class _Account:
    paid_at: float = -math.inf  # When the site's share will have covered all of its waste.
    # The last record that this consumer saw acknowledged. Another of its group may have stored it first.
    stream: str | None = None
    seq: int = 0

    def waste(self, works: Sequence[Work], acks: Sequence[bytes]) -> float:
        wasted, position = 0.0, None
        for work in works:
            message, seconds = work.message, work.seconds
            wasted += seconds
            if (report := message.report) is None:
                continue
            if acks and message.records:
                position = position or decode(acks[-1])
                end = report.after + len(message.records)
                if position["stream"] == report.stream and end <= position["seq"] and not report.probe:
                    wasted -= seconds * self._advance(report.stream, end, message) / len(message.records)
        reports = sum(work.message.report is not None for work in works)
        return wasted + _FAILURE_S * max(reports - len(acks), 0)

    def _advance(self, stream: str, end: int, message: DecodedMessage) -> int:
        """Move past a stored report, and return how many of its records were new and valid."""
        new = end - (self.seq if stream == self.stream else 0)
        if new <= 0:
            return 0
        self.stream, self.seq = stream, end
        return sum(not isinstance(record, Reject) for record in message.records[-new:])


class Shares:
    def __init__(self) -> None:
        self._accounts: dict[str, _Account] = defaultdict(_Account)
        self._forget_at = -math.inf

    def charge(self, batch: Iterable[Work], outcome: Outcome, now: float) -> dict[str, float]:
        """Account for a batch that was stored, and return until when to pause which sites. `now` is monotonic."""
        if now >= self._forget_at:
            self._forget_at = now + _FORGET_EVERY_S
            for node in [node for node, account in self._accounts.items() if account.paid_at < now]:
                del self._accounts[node]
        works_of, acks_of = defaultdict(list), defaultdict(list)
        for work in batch:
            works_of[work.node].append(work)
        for node, ack in outcome.acks:
            acks_of[node].append(ack)
        state_rows = {node.node: len(node.transitions) + len(node.downtimes) for node in outcome.changed}
        pauses = {}
        for node, works in works_of.items():
            account = self._accounts[node]
            wasted = account.waste(works, acks_of[node]) + _STATE_ROW_S * state_rows.get(node, 0)
            account.paid_at = max(account.paid_at, now) + wasted / WASTE_SHARE
            if (owed := account.paid_at - now - WASTE_BURST_S / WASTE_SHARE) > 0:
                account.paid_at -= max(owed - _LONGEST_PAUSE_S, 0)
                pauses[node] = now + min(max(owed, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
        return pauses


class ShedLog:
    """Names the sites whose messages were shed: at once, and then once a minute."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._due_at = -math.inf

    def note(self, shed: Counter[str], now: float) -> None:
        self._counts.update(shed)
        if self._counts and now >= self._due_at:
            for node, count in self._counts.most_common(_SITES_LOGGED):
                log.warning(
                    "node %s sends more than its share, so %d of its messages were shed. An agent sends its "
                    "reports again. Look for a publisher there that does not wait for its acks.",
                    printable(node)[:NAME_LENGTH],
                    count,
                )
            self._counts, self._due_at = Counter(), now + _LOG_EVERY_S
