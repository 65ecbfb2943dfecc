"""What must hold, whatever the faults."""

import re
from collections import Counter
from itertools import combinations

from tests.simulation.edge import REMOVED, crash_log

_HISTORY = """SELECT uid, CASE WHEN NOT removed THEN restarts END, happened_at
    FROM history WHERE node = ? ORDER BY id"""
_LOGS = """SELECT uid, container, run, text, note FROM crash_log_rows
    LEFT JOIN log_text_rows USING (node, digest) WHERE node = ?"""


def _is_rejected(version):
    return version is not REMOVED and version < 0


class RowsNeverRegress:
    """While no disk is damaged, no row returns to an older version, is removed early, or reappears."""

    def __init__(self):
        self._before, self._gone = {}, set()

    def check(self, rows, site):
        for uid, version in self._before.items():
            assert rows.get(uid, version) >= version, f"{uid} stepped back from {version} to {rows[uid]}"
            assert uid in rows or uid not in site, f"{uid} left the store, but not the site"
        assert not self._gone & set(rows), f"{self._gone & set(rows)} came back"
        self._gone |= set(self._before) - set(rows)
        self._before = rows


def is_equal(store, edge):
    """A pod whose last record was rejected may have any row, or none."""
    rows = store.pods(edge.node)
    good = {uid: version for uid, version in edge.site.items() if not _is_rejected(version)}
    return (
        set(rows) <= set(edge.site)
        and good.items() <= rows.items()
        and store.node(edge.node, "pods") == len(rows)
    )


def _check_order(happened_at, wanted, found_at_starts):
    """History has the edge's order. Only a change of a first reading may pass another of it, by being older."""
    place = {change: number for number, change in enumerate(wanted)}
    for first, second in combinations(happened_at, 2):
        assert place[first] < place[second] or (
            happened_at[first] < happened_at[second]
            and any({first, second} <= each for each in found_at_starts)
        ), f"history has {first} before {second}"


def check_logs(store, edge, may_lack):
    """No crash ever has another's text, or a reference to nothing."""
    stored = set(store.rows(_LOGS, edge.node))
    for uid, _, run, text, note in stored:
        assert (text == crash_log(uid, int(run[1:])).text) or (may_lack and note), (
            f"the log of {run} is {text}"
        )
    if not may_lack:
        wanted = {crash_log(*change) for change in edge.recorded} - {None}
        assert stored == wanted, f"logs differ: {stored ^ wanted}"


def check_history(store, edge, may_drop):
    rows = store.rows(_HISTORY, edge.node)
    history = [(uid, version) for uid, version, _ in rows]
    wanted = [change for change in edge.recorded if not _is_rejected(change[1])]
    dropped = store.node(edge.node, "history_dropped")
    if not may_drop:
        assert Counter(history) == Counter(wanted), f"history is {history}, not {wanted}"
        _check_order({(uid, version): at for uid, version, at in rows}, wanted, edge.found_at_starts)
        assert dropped == 0, f"{dropped} changes count as dropped"
        excerpts = store.rows("SELECT excerpt FROM rejects WHERE reason LIKE 'bad record%'")
        refused = {int(re.search(r"bad (-\d+)", text)[1]) for (text,) in excerpts}
        assert refused == {version for _, version in edge.recorded if _is_rejected(version)}, (
            "a bad record is missing from rejects"
        )
        return
    # A new stream resends a pod's dropped newest record after other pods' records, so order is checked per pod.
    for uid in {uid for uid, _ in history}:
        kept = [change for change in history if change[0] == uid]
        assert kept == [change for change in wanted if change in kept], f"history of {uid} is {kept}"
    assert len(wanted) - len(history) <= dropped, "more is missing than is counted"
    assert dropped == edge.outbox.counters.dropped, "the cloud's count is not the edge's"
