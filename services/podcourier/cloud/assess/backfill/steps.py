"""The backfill's reads and writes. Each stage's function fills the next rows, and returns the progress."""

import logging
from collections import defaultdict
from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection

from podcourier.cloud.assess.backfill.old_rows import (
    EarlierChange,
    LivePod,
    OldChange,
    filled_change,
    filled_pod,
)
from podcourier.cloud.assess.backfill.old_times import outage_since
from podcourier.cloud.store import bulk, keyed
from podcourier.cloud.store.backfill_state import Progress, Stage, read_progress, write_progress
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema.assessor_tables import AssessedNodeRow, assessed_nodes
from podcourier.cloud.store.schema.tables import (
    DowntimeRow,
    NodeRow,
    PodRow,
    downtime_rows,
    history_rows,
    node_history_rows,
    node_rows,
    pod_rows,
)
from podcourier_schemas.limits import DEFAULT_HEARTBEAT_S

log = logging.getLogger(__name__)

_NEXT_IDS = "id > {0:int} AND id <= {1:int} ORDER BY id LIMIT "
_BACKLOG_MS = 120_000
_RELEASED_COLUMNS = OldChange._fields[: OldChange._fields.index("happened_at")]
_UNCHANGED_IN_HISTORY = tuple(name for name in _RELEASED_COLUMNS if name not in ("namespace", "workload"))


class _PodKey(NamedTuple):
    node: str
    uid: str


class _Spell(NamedTuple):
    id: int
    node: str
    state: str
    since: int
    until: int | None
    reason: str | None


def _nodes(connection: Connection, names: Collection[str], *, lock: bool = False) -> dict[str, NodeRow]:
    """Like ingest, lock a node's row before any of its other rows."""
    return {node.node: node for node in bulk.rows_of_nodes(connection, node_rows, NodeRow, names, lock=lock)}


def _save_changed(connection: Connection, nodes: Collection[NodeRow]) -> None:
    for node in nodes:
        node.version += 1
    bulk.insert(connection, node_rows, list(nodes), if_exists="update")


def _fill_pods(connection: Connection, progress: Progress, count: int) -> Progress:
    following = f"(node, uid) > ({{0}}, {{1}}) ORDER BY node, uid LIMIT {count}"
    # Any key of the page will do to go on from, since a filled pod is skipped. In practice this is the last.
    keys = keyed.rows(connection, pod_rows, _PodKey, following, [(progress.node, progress.uid)])
    if not keys:
        return progress._replace(stage=Stage.OUTAGES)
    nodes = _nodes(connection, {key.node for key in keys}, lock=True)
    old = [
        row
        for row in bulk.rows_by_key(connection, pod_rows, PodRow, [(key.node, key.uid) for key in keys])
        if row.images_json is None
    ]
    bulk.insert(
        connection, pod_rows, [filled_pod(row, nodes[row.node].clock_skew_s) for row in old], "update"
    )
    _save_changed(connection, nodes.values())
    return progress._replace(node=keys[-1].node, uid=keys[-1].uid)


def _correct_outages(connection: Connection, progress: Progress, count: int) -> Progress:
    """Start each outage when its site was last heard, and note the gaps that 0.1.0 wrote of."""
    table, after = node_history_rows, [(progress.id, progress.last_spell_id)]
    if not (found := keyed.rows(connection, table, _Spell, f"{_NEXT_IDS}{count}", after)):
        return progress._replace(stage=Stage.HISTORY, id=0)
    nodes = _nodes(connection, {each.node for each in found}, lock=True)
    ending = "node = {0} AND until = {1:time} AND id < {2:int} ORDER BY id DESC LIMIT 1"
    before = keyed.rows(
        connection, table, _Spell, ending, [(each.node, each.since, each.id) for each in found]
    )
    # Ingest may have ended one of them before the lock was taken.
    page = keyed.rows(connection, table, _Spell, "id = {0:int}", [(each.id,) for each in found])
    last: dict[str, _Spell] = {}
    changed, gaps = {}, []
    for spell in sorted({*before, *page}):
        previous, node = last.get(spell.node), nodes.get(spell.node)
        last[spell.node] = spell
        if spell.id <= progress.id or previous is None or previous.until != spell.since:
            continue
        if "gap" in (spell.reason or "") and previous.state == "offline":
            gaps.append(DowntimeRow(spell.node, "gap", previous.since, spell.since))
        heartbeat_s = node.heartbeat_s if node else DEFAULT_HEARTBEAT_S
        since = outage_since(spell.since, spell.reason, heartbeat_s, previous.since)
        if since != spell.since:
            if node and spell.until is None:
                node.state_since = since = min(max(node.last_seen or since, previous.since), spell.since)
            changed[previous.id] = previous._replace(until=since)
            changed[spell.id] = last[spell.node] = spell._replace(since=since)
    bulk.insert(connection, table, list(changed.values()), if_exists="update")
    bulk.insert(connection, downtime_rows, gaps)
    _save_changed(connection, nodes.values())
    return progress._replace(id=max(each.id for each in found))


def _outages(
    connection: Connection, page: list[OldChange], skews: dict[str, float | None]
) -> dict[str, list[tuple[int, int]]]:
    """By node, the ended outages in which a row of the page may have happened."""
    earliest: dict[str, int] = {}
    for row in page:
        corrected = row.observed_at - round(1000 * (skews.get(row.node) or 0))
        at = max(min(row.observed_at, corrected, row.received_at - _BACKLOG_MS), 0)
        earliest[row.node] = min(at, earliest.get(row.node, at))
    latest = max(row.received_at for row in page)
    ended = "node = {0} AND state = 'offline' AND until BETWEEN {1:time} AND {2:time}"
    keys = [(node, at, latest) for node, at in earliest.items()]
    outages = defaultdict(list)
    for spell in sorted(
        keyed.rows(connection, node_history_rows, _Spell, ended, keys), key=attrgetter("until")
    ):
        outages[spell.node].append((spell.since, spell.until or 0))
    return outages


def _filled_history(connection: Connection, progress: Progress, count: int) -> list[OldChange]:
    after = [(progress.id, progress.last_history_id)]
    if not (page := sorted(keyed.rows(connection, history_rows, OldChange, f"{_NEXT_IDS}{count}", after))):
        return []
    skews = {name: node.clock_skew_s for name, node in _nodes(connection, {row.node for row in page}).items()}
    outages, pods = _outages(connection, page, skews), {(row.node, row.uid): row.name for row in page}
    by_uid = {(pod.node, pod.uid): pod for pod in bulk.rows_by_key(connection, pod_rows, LivePod, pods)}
    names = {(node, name) for (node, uid), name in pods.items() if (node, uid) not in by_uid}
    namesakes = keyed.rows(connection, pod_rows, LivePod, "node = {0} AND name = {1} LIMIT 1", names)
    by_name = {(pod.node, pod.name): pod for pod in namesakes}
    last_filled = "node = {0} AND uid {1:leading} AND id <= {2:int} ORDER BY uid DESC, id DESC LIMIT 1"
    before = keyed.rows(
        connection, history_rows, EarlierChange, last_filled, [(*key, progress.id) for key in pods]
    )
    earlier: dict[tuple[str, str], EarlierChange | OldChange] = {(row.node, row.uid): row for row in before}
    filled = []
    for row in page:
        key = row.node, row.uid
        live = by_uid.get(key) or by_name.get((row.node, row.name))
        filled.append(filled_change(row, earlier.get(key), live, skews.get(row.node), outages[row.node]))
        earlier[key] = filled[-1]
    return filled


def _store_history(connection: Connection, progress: Progress, filled: list[OldChange]) -> Progress:
    bulk.insert(connection, history_rows, filled, if_exists="update", unchanged=_UNCHANGED_IN_HISTORY)
    # A node that was forgotten has no cursor yet, and retention spares history until it is judged.
    cursors = [AssessedNodeRow(node, behind=True) for node in sorted({row.node for row in filled})]
    bulk.insert(connection, assessed_nodes, cursors, if_exists="skip")
    return progress._replace(id=filled[-1].id) if filled else Progress(Stage.DONE)


class Backfill:
    def __init__(self, database: Database, rows_per_step: int = 500) -> None:
        self._database, self._count = database, rows_per_step
        self._logged: tuple[Stage, int] | None = None

    def step(self) -> bool:
        """Fill some rows. Return False if there were none left."""
        with self._database.reading(snapshot=True) as connection:
            progress = read_progress(connection)
            # History is by far the most, and nothing else updates it, so it is judged with no lock held.
            filled = (
                _filled_history(connection, progress, self._count) if progress.stage is Stage.HISTORY else []
            )
        if progress.stage is Stage.DONE:
            return False
        with self._database.writing() as connection:
            if read_progress(connection, lock=True) != progress:  # Another leader did this step.
                return True
            if progress.stage is Stage.HISTORY:
                progress = _store_history(connection, progress, filled)
            else:
                fill = _fill_pods if progress.stage is Stage.PODS else _correct_outages
                progress = fill(connection, progress, self._count)
            write_progress(connection, progress)
        self._log(progress)
        return True

    def _log(self, progress: Progress) -> None:
        tenths = (
            10 * progress.id // max(progress.last_history_id, 1) if progress.stage is Stage.HISTORY else 0
        )
        if self._logged == (progress.stage, tenths):
            return
        self._logged = progress.stage, tenths
        if progress.stage is Stage.DONE:
            log.info("upgrading the store: all rows are filled in, and their history is being judged")
        else:
            log.info(
                "upgrading the store: filling in its %s%s", progress.stage, f", {tenths}0%" if tenths else ""
            )
