"""Takes a report's `logs`: crashes' last lines, and the output of failing health checks. No I/O.

Logs have no sequence numbers, so storing one twice must be harmless: a crash keeps the first text that it gets.
A repeat names its text by a digest. If the store lacks that text, the ack says so and the edge sends it whole.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from podcourier.cloud.ingest.decoding.logs import DecodedLog
from podcourier.cloud.ingest.nodes.history_budget import HistoryBudget
from podcourier.cloud.ingest.nodes.state import NodeState
from podcourier.cloud.store.schema.log_tables import CrashLogRow, LogTextRow
from podcourier_schemas.health import Traits
from podcourier_schemas.health.cause import cause, failing_checks


class CheckedPod(NamedTuple):
    """The columns of `pod_rows` that a health check's output needs."""

    node: str
    uid: str
    namespace: str
    name: str
    status_json: str
    traits: int
    health: str
    cause: str | None
    checks_json: str | None


class BatchLogs:
    """The caller fills `stored` and `texts` from the store, and writes the rest."""

    def __init__(self, budget: HistoryBudget, now: int) -> None:
        self._budget, self._now = budget, now
        self.stored: dict[tuple[str, ...], CrashLogRow] = {}
        self.texts: dict[tuple[str, str], str] = {}
        self.new_rows: dict[tuple[str, ...], CrashLogRow] = {}
        self.used_texts: dict[tuple[str, str], LogTextRow] = {}
        self.checks: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)

    def add(self, node: NodeState, logs: Iterable[DecodedLog], is_current: bool) -> list[str]:
        """Return the digests whose text the store lacks. `is_current`: no later record is stored."""
        lacking = set()
        for log in logs:
            if log.run is None:
                if is_current:
                    self.checks[node.node, log.uid][log.container] = log.text or ""
                continue
            key = node.node, log.uid, log.container, log.run
            if (known := self.stored.get(key)) and (known.digest or not log.digest):
                continue
            if log.digest and log.text is None and (node.node, log.digest) not in self.texts:
                lacking.add(log.digest)
            else:
                self._keep(node, CrashLogRow(*key, log.digest, log.note, self._now), log.text)
        return sorted(lacking)

    def _keep(self, node: NodeState, row: CrashLogRow, text: str | None) -> None:
        """Over its budget a site gets no rows of history, and so no crashes that a log could belong to."""
        text_key = node.node, row.digest or ""
        new_text = None if text_key in self.texts else text
        if not self._budget.charge(node, (*row, new_text), self._now):
            return
        self.stored[row[:4]] = self.new_rows[row[:4]] = row
        if new_text:
            self.texts[text_key] = new_text
        if row.digest:
            self.used_texts[text_key] = LogTextRow(*text_key, self.texts[text_key], self._now)

    def with_checks(self, pod: CheckedPod) -> CheckedPod:
        """Keep the outputs of the checks that still fail, and put them in the cause."""
        status = orjson.loads(pod.status_json)
        failing = failing_checks(status)
        outputs = orjson.loads(pod.checks_json or "{}") | self.checks.get((pod.node, pod.uid), {})
        if not (kept := {name: outputs[name] for name in failing if name in outputs}):
            return pod._replace(checks_json=None)
        why = cause(status, Traits(pod.traits), kept) if pod.health == "down" else pod.cause
        return pod._replace(cause=why, checks_json=orjson.dumps(kept).decode())
