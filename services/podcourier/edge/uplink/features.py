"""Tracks the features that the cloud has named on one connection, and decides when to ask again. No I/O.

The cloud names them only in the ack of a report that has `node`, and it can be replaced under a live connection.
"""

from podcourier.edge.state.counters import Counters
from podcourier.edge.uplink.headers import Header
from podcourier_schemas import Ack
from podcourier_schemas.messages import LOGS_FEATURE

_REPORTS_BETWEEN_ASKING = 20  # While logs wait for a cloud that takes them.


class CloudFeatures:
    def __init__(self) -> None:
        self.names: frozenset[str] = frozenset()
        self._sent_n = 0  # The number of the last report sent.
        self._settled_n = 0  # Only an ack above this number may change `names`.
        self._asked_n = 0  # The last report with `node`.
        self._asked_log_id = 0  # The newest log at that time.

    def note_sent(self, header: Header, counters: Counters) -> None:
        self._sent_n = header.n
        if header.sends_node:
            self._asked_n, self._asked_log_id = header.n, counters.last_log_id
        else:
            self._settled_n = header.n

    def note_ack(self, ack: Ack) -> None:
        if ack.n and self._settled_n < ack.n <= self._sent_n:
            self.names, self._settled_n = frozenset(ack.features or ()), ack.n

    def note_ignored(self, name: str) -> None:
        self.names -= {name}

    def must_ask(self, counters: Counters) -> bool:
        """Whether the next report needs `node`. One that uses a feature does not: its ack shows if that worked."""
        if not counters.logs_held or LOGS_FEATURE in self.names:
            return False
        has_new_log = counters.last_log_id != self._asked_log_id
        return has_new_log or self._sent_n - self._asked_n >= _REPORTS_BETWEEN_ASKING
