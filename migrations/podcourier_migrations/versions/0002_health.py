"""Health: the judgement of pods, workloads and nodes, with crashes, incidents, sites' labels and true times.

No statement here rewrites a large table: a large store takes as long as two reads of its history, for indexes.
The cloud fills the new columns afterwards, in small steps.
"""

import json

from alembic import op
from sqlalchemy import Connection, text

revision = "0002"
down_revision = "0001"

_NEW_COLUMNS = {
    "node_rows": (
        "stuck_since {time}",
        "stuck_error TEXT",
        "waiting_since {time}",
        "empty_reports INTEGER NOT NULL DEFAULT 0",
        "disk_error TEXT",
        "disk_used_pct INTEGER",
        "certificate_until {time}",
        "booted_at {time}",
        "budget_day_at {time}",
        "budget_used BIGINT NOT NULL DEFAULT 0",
        "over_budget_since {time}",
        "timeline_json TEXT",
        "current_at {time}",
        "times_ahead BIGINT NOT NULL DEFAULT 0",
    ),
    "pod_rows": (
        "ready_transition BIGINT",
        "health TEXT NOT NULL DEFAULT 'unknown'",
        "cause TEXT",
        "images_json TEXT",
        "traits INTEGER NOT NULL DEFAULT 0",
        "checks_json TEXT",
    ),
    "history_rows": (
        "happened_at {time}",
        "offline BOOLEAN NOT NULL DEFAULT {false}",
        "time_is_guess BOOLEAN NOT NULL DEFAULT {false}",
        "clock_offset BIGINT NOT NULL DEFAULT 0",
        "health TEXT",
        "cause TEXT",
        "images_json TEXT",
        "traits INTEGER NOT NULL DEFAULT 0",
        "created_at {time}",
        "padding TEXT",
    ),
    "node_spells": ("outage_kind TEXT",),
}

_TABLES = """
DROP INDEX pod_rows_not_ready;
CREATE INDEX pod_rows_in_trouble ON pod_rows (node) WHERE health IN ('down', 'unknown');
DROP INDEX pod_rows_name;
CREATE INDEX pod_rows_name ON pod_rows (name, node);
DROP INDEX pod_rows_workload;
CREATE INDEX pod_rows_workload ON pod_rows (workload, node);
CREATE INDEX history_rows_node ON history_rows (node, id);
CREATE INDEX history_rows_removed ON history_rows (id) WHERE removed;

CREATE TABLE downtime_rows (
    id {row_id},
    node TEXT NOT NULL,
    kind TEXT NOT NULL,
    since {time} NOT NULL,
    until {time} NOT NULL
);
CREATE INDEX downtime_rows_node ON downtime_rows (node, id);
CREATE INDEX downtime_rows_until ON downtime_rows (node, until);

CREATE TABLE site_label_rows (node TEXT NOT NULL PRIMARY KEY, labels_json TEXT NOT NULL);

CREATE TABLE listening_rows (until {time} NOT NULL, lapses BIGINT NOT NULL, name TEXT NOT NULL PRIMARY KEY);

CREATE TABLE assessor_rows (
    judged_until {time} NOT NULL,
    overdue_at {time} NOT NULL,
    name TEXT NOT NULL PRIMARY KEY
);

CREATE TABLE assessed_nodes (
    node TEXT NOT NULL PRIMARY KEY,
    token BIGINT NOT NULL,
    version BIGINT NOT NULL,
    history_id BIGINT NOT NULL,
    downtime_id BIGINT NOT NULL,
    behind BOOLEAN NOT NULL,
    forgotten BOOLEAN NOT NULL,
    stale BOOLEAN NOT NULL,
    problem TEXT,
    assessed_at {time} NOT NULL,
    began_at {time},
    unknown_from {time},
    due_at {time},
    pending_json TEXT NOT NULL,
    redo_from {time},
    unknown_since {time},
    rules_digest BIGINT NOT NULL,
    node_version BIGINT NOT NULL,
    node_seq BIGINT NOT NULL,
    pods_mark TEXT NOT NULL,
    reconciled_mark TEXT NOT NULL
);

CREATE TABLE assessed_pods (
    node TEXT NOT NULL,
    uid TEXT NOT NULL,
    namespace TEXT NOT NULL,
    workload TEXT NOT NULL,
    health TEXT NOT NULL,
    cause TEXT,
    images_json TEXT,
    traits INTEGER NOT NULL,
    created BIGINT NOT NULL,
    first_seen BIGINT NOT NULL,
    changed_at {time} NOT NULL,
    done BOOLEAN NOT NULL,
    runs_json TEXT NOT NULL,
    stopped_at {time},
    PRIMARY KEY (node, uid)
);
CREATE INDEX assessed_pods_workload ON assessed_pods (node, workload, namespace, created, first_seen, uid);
CREATE INDEX assessed_pods_unsettled ON assessed_pods (node, workload)
    WHERE NOT done AND health <> 'done' AND (health <> 'up' OR (traits & 3) IN (1, 2, 3));

CREATE TABLE assessed_workloads (
    node TEXT NOT NULL,
    workload TEXT NOT NULL,
    namespace TEXT NOT NULL,
    through {time} NOT NULL,
    last_ran {time},
    vanished TEXT,
    gone BOOLEAN NOT NULL,
    traits INTEGER NOT NULL,
    tally_json TEXT,
    PRIMARY KEY (node, workload, namespace)
);
CREATE INDEX assessed_workloads_gone ON assessed_workloads (node, gone);

CREATE TABLE assessed_rules (
    id {row_id},
    node TEXT NOT NULL,
    since {time} NOT NULL,
    until {time},
    rules_json TEXT NOT NULL
);
CREATE INDEX assessed_rules_node ON assessed_rules (node);

CREATE TABLE done_pod_rows (
    node TEXT NOT NULL,
    uid TEXT NOT NULL,
    workload TEXT NOT NULL,
    PRIMARY KEY (node, uid)
);
CREATE INDEX done_pod_rows_workload ON done_pod_rows (node, workload);

CREATE TABLE workload_rows (
    node TEXT NOT NULL,
    namespace TEXT NOT NULL,
    workload TEXT NOT NULL,
    health TEXT NOT NULL,
    since {time} NOT NULL,
    cause TEXT,
    pods INTEGER NOT NULL,
    up_pods INTEGER NOT NULL,
    expected INTEGER NOT NULL,
    images_json TEXT NOT NULL,
    PRIMARY KEY (node, namespace, workload)
);
CREATE INDEX workload_rows_workload ON workload_rows (workload, node);
CREATE INDEX workload_rows_in_trouble ON workload_rows (node) WHERE health NOT IN ('up', 'done');

CREATE TABLE workload_history_rows (
    id {row_id},
    node TEXT NOT NULL,
    namespace TEXT NOT NULL,
    workload TEXT NOT NULL,
    health TEXT NOT NULL,
    cause TEXT,
    since {time} NOT NULL,
    until {time},
    planned BOOLEAN NOT NULL,
    health_since {time},
    explained_at {time},
    earlier_cause TEXT
);
CREATE INDEX workload_history_rows_node ON workload_history_rows (node, workload, until);
CREATE INDEX workload_history_rows_not_up ON workload_history_rows (node, until) WHERE health NOT IN ('up', 'done');
CREATE INDEX workload_history_rows_workload ON workload_history_rows
    (workload, node, until, since, health, planned, namespace);

CREATE TABLE crash_log_rows (
    node TEXT NOT NULL,
    uid TEXT NOT NULL,
    container TEXT NOT NULL,
    run TEXT NOT NULL,
    digest TEXT,
    note TEXT,
    received_at {time} NOT NULL,
    PRIMARY KEY (node, uid, container, run)
);
CREATE INDEX crash_log_rows_received_at ON crash_log_rows (received_at);

CREATE TABLE log_text_rows (
    node TEXT NOT NULL,
    digest TEXT NOT NULL,
    text TEXT NOT NULL,
    used_at {time} NOT NULL,
    PRIMARY KEY (node, digest)
);
CREATE INDEX log_text_rows_used_at ON log_text_rows (used_at);

CREATE TABLE crash_rows (
    id {row_id},
    node TEXT NOT NULL,
    uid TEXT NOT NULL,
    namespace TEXT NOT NULL,
    pod TEXT NOT NULL,
    workload TEXT NOT NULL,
    container TEXT,
    image TEXT,
    happened_at {time} NOT NULL,
    offline BOOLEAN NOT NULL,
    exit_code BIGINT,
    reason TEXT,
    times BIGINT NOT NULL,
    run TEXT NOT NULL,
    may_be_stop BOOLEAN NOT NULL,
    at_shutdown BOOLEAN NOT NULL
);
CREATE INDEX crash_rows_node ON crash_rows (node, workload, happened_at);
CREATE INDEX crash_rows_workload ON crash_rows (workload, happened_at);
CREATE INDEX crash_rows_recent ON crash_rows (node, happened_at);
CREATE INDEX crash_rows_happened_at ON crash_rows (happened_at);

CREATE TABLE incident_states (
    node TEXT NOT NULL PRIMARY KEY,
    token BIGINT NOT NULL,
    stepped_at {time} NOT NULL,
    due_at {time},
    node_version BIGINT NOT NULL,
    assessed_token BIGINT NOT NULL,
    state_json TEXT NOT NULL
);
CREATE INDEX incident_states_due_at ON incident_states (due_at);

CREATE TABLE member_rows (member TEXT NOT NULL PRIMARY KEY, valid_until {time} NOT NULL, problems_json TEXT NOT NULL);

CREATE TABLE incident_rows (
    id {row_id},
    kind TEXT NOT NULL,
    node TEXT,
    namespace TEXT,
    workload TEXT,
    started_at {time} NOT NULL,
    ended_at {time},
    cause TEXT,
    offline BOOLEAN NOT NULL,
    muted_by TEXT,
    notified_at {time},
    start_told BOOLEAN NOT NULL
);
CREATE INDEX incident_rows_open ON incident_rows (node) WHERE ended_at IS NULL;
CREATE INDEX incident_rows_node ON incident_rows (node, started_at);
CREATE INDEX incident_rows_ended_at ON incident_rows (ended_at);

CREATE TABLE incident_event_rows (
    id {row_id},
    incident_id BIGINT NOT NULL,
    event TEXT NOT NULL,
    created_at {time} NOT NULL,
    occasion TEXT,
    crashes_json TEXT
);

CREATE TABLE announced_rows (
    incident_id BIGINT NOT NULL,
    PRIMARY KEY (incident_id)
);

CREATE TABLE receiver_rows (
    receiver TEXT NOT NULL,
    name TEXT NOT NULL,
    problem TEXT,
    not_before {time},
    PRIMARY KEY (receiver)
);

CREATE TABLE routed_rows (
    receiver TEXT NOT NULL,
    incident_id BIGINT NOT NULL,
    incident_json TEXT NOT NULL,
    accepted BOOLEAN NOT NULL,
    PRIMARY KEY (receiver, incident_id)
);

CREATE TABLE queued_rows (
    id {row_id},
    receiver TEXT NOT NULL,
    incident_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    event TEXT NOT NULL,
    occasion TEXT,
    incident_json TEXT NOT NULL,
    queued_at {time} NOT NULL
);
CREATE INDEX queued_rows_receiver ON queued_rows (receiver, id);

CREATE TABLE message_rows (
    id {row_id},
    receiver TEXT NOT NULL,
    message_json TEXT NOT NULL,
    incidents BIGINT NOT NULL,
    queued_at {time} NOT NULL
);

CREATE TABLE silence_rows (
    id {row_id},
    node TEXT,
    node_selector TEXT,
    workload TEXT,
    reason TEXT,
    planned BOOLEAN NOT NULL,
    since {time} NOT NULL,
    until {time} NOT NULL
);
CREATE INDEX silence_rows_until ON silence_rows (until)
"""

# Postgres replaces a view in place if columns are only added at its end, and so keeps its grants and
# the views that users built on it.
_REPLACED_VIEWS = {
    "pods": """
SELECT p.node, p.uid, p.namespace, p.name, p.workload, p.phase, p.status, p.ready, p.ready_since,
    p.ready_containers, p.total_containers, p.restarts, p.pod_ip, p.host_ip, p.kube_node,
    {labels} AS labels, p.created_at, p.deleting_at, p.status_json{as_json} AS status_json,
    p.observed_at, p.received_at, n.state AS node_state, {pod_stale} AS stale,
    CASE WHEN NOT {forwarding} THEN 'off'
        WHEN f.digest = p.digest OR f.state = 'blocked' THEN f.state
        ELSE 'pending' END AS forward_state,
    CASE WHEN {forwarding} THEN f.error END AS forward_error,
    CASE WHEN {pod_stale} THEN 'unknown' WHEN d.uid IS NOT NULL THEN 'done' ELSE p.health END AS health,
    CASE WHEN d.uid IS NULL THEN p.cause END AS cause
FROM pod_rows p
JOIN node_rows n ON n.node = p.node
LEFT JOIN forward_rows f ON f.node = p.node AND f.uid = p.uid
LEFT JOIN done_pod_rows d ON d.node = p.node AND d.uid = p.uid""",
    "containers": """
SELECT p.node, p.uid, p.namespace, p.name AS pod, p.workload, {container_columns}, {pod_stale} AS stale
FROM pod_rows p
JOIN node_rows n ON n.node = p.node
JOIN {each_container}""",
    "history": """
SELECT id, node, uid, namespace, name, workload, removed, phase, status, ready, restarts,
    status_json{as_json} AS status_json, observed_at, received_at,
    coalesce(happened_at, received_at) AS happened_at, offline, cause,
    coalesce(images_json, '[]'){as_json} AS images
FROM history_rows""",
    "nodes": """
SELECT n.node, n.state, n.state_since, n.last_seen, n.pods, n.backlog, n.history_dropped,
    coalesce(n.source_error, n.disk_error) AS source_error,
    n.clock_skew_s, n.agent_version, coalesce(l.labels_json, '{{}}'){as_json} AS labels,
    CASE WHEN n.state <> 'online' THEN n.state
        WHEN n.overdue_at < {now} OR {lease_expired} THEN 'overdue'
        WHEN n.source_error = n.disk_error THEN 'disk-failing'
        WHEN n.stuck_since IS NOT NULL THEN 'stuck'
        WHEN n.source_error IS NOT NULL THEN 'source-failing'
        WHEN n.disk_error IS NOT NULL THEN 'disk-failing'
        WHEN {unjudged} IS NOT NULL THEN 'unknown'
        WHEN EXISTS (
            SELECT 1 FROM workload_rows w WHERE w.node = n.node AND w.health NOT IN ('up', 'done')
        ) THEN 'degraded'
        ELSE 'healthy' END AS health,
    {stale} AS stale, n.booted_at, n.disk_used_pct, n.certificate_until,
    CASE WHEN n.state <> 'online' THEN (
            SELECT max(s.reason) FROM node_spells s WHERE s.node = n.node AND s.until IS NULL)
        WHEN {lease_expired} THEN 'no heartbeat is stored: the broker, the cloud or its store is down'
        WHEN n.overdue_at < {now} THEN 'no heartbeat arrives: the site, the broker or the cloud is down'
        ELSE coalesce(n.stuck_error, n.source_error, n.disk_error, {unjudged}, (
            SELECT min(w.workload || ' is ' || w.health)
                || CASE WHEN count(*) > 1 THEN ', and ' || (count(*) - 1) || ' more' ELSE '' END
            FROM workload_rows w WHERE w.node = n.node AND w.health NOT IN ('up', 'done')))
    END AS cause
FROM node_rows n
LEFT JOIN site_label_rows l ON l.node = n.node
LEFT JOIN assessed_nodes a ON a.node = n.node""",
    "node_history": "SELECT node, state, since, until, reason, outage_kind FROM node_spells",
}

_NEW_VIEWS = {
    "workloads": """
SELECT w.node, w.namespace, w.workload,
    CASE WHEN {stale} OR {unjudged} IS NOT NULL THEN 'unknown' ELSE w.health END AS health,
    CASE WHEN {stale} THEN {stale_since} WHEN {unjudged} IS NULL THEN w.since
        WHEN a.problem IS NULL THEN (SELECT max(judged_until) FROM assessor_rows)
        ELSE coalesce(a.unknown_from, w.since) END AS since,
    coalesce({unjudged}, w.cause) AS cause, w.pods, w.up_pods, w.expected, w.images_json{as_json} AS images
FROM workload_rows w
JOIN node_rows n ON n.node = w.node
LEFT JOIN assessed_nodes a ON a.node = w.node""",
    "workload_history": """
SELECT node, namespace, workload, health, cause, since, until, planned FROM workload_history_rows""",
    "crashes": """
SELECT c.id, c.node, c.uid, c.namespace, c.pod, c.workload, c.container, c.image, c.happened_at, c.offline,
    c.exit_code, c.reason, c.times, (
        SELECT coalesce(t.text, l.note) FROM crash_log_rows l
        LEFT JOIN log_text_rows t ON t.node = l.node AND t.digest = l.digest
        WHERE l.node = c.node AND l.uid = c.uid AND l.container = c.container AND l.run = c.run
    ) AS log
FROM crash_rows c WHERE NOT c.at_shutdown""",
    "incidents": """
SELECT id, kind, node, namespace, workload, started_at, ended_at, cause, offline, muted_by, notified_at
FROM incident_rows""",
}

# pod_rows.containers_json holds a JSON array for each container, with these values in this order.
_CONTAINER = {
    **dict.fromkeys(("name", "kind", "image", "image_id", "state", "reason"), "text"),
    "exit_code": "integer",
    "ready": "boolean",
    "restarts": "integer",
    "started_at": "timestamptz",
}
_LEASE_EXPIRED = "EXISTS (SELECT 1 FROM listening_rows c WHERE c.name = 'cloud' AND c.until < {now})"
_STALE = """(n.state <> 'online' OR n.source_error IS NOT NULL OR n.stuck_since IS NOT NULL
    OR n.overdue_at < {now} OR {lease_expired})"""
_STALE_SINCE = """coalesce(CASE WHEN n.state = 'offline' THEN n.last_seen
    WHEN n.state <> 'online' THEN n.state_since
    WHEN n.overdue_at < {now} OR {lease_expired} THEN n.last_seen
    ELSE coalesce(n.stuck_since, n.source_failing_since) END, n.state_since)"""
# Why the stored verdicts on a node do not hold, or NULL if they do.
_UNJUDGED = """coalesce(a.problem, CASE WHEN EXISTS (SELECT 1 FROM assessor_rows r WHERE r.overdue_at < {now})
    AND (a.node IS NULL OR a.node_version <> n.version OR a.pending_json <> '[]')
    THEN 'its last change is not judged yet: the assessor of the cloud is failing, stopped or behind' END)"""
_FORWARDING = "EXISTS (SELECT 1 FROM settings s WHERE s.name = 'forwarding' AND s.value = 'on')"

_SQLITE = {
    "time": "TEXT",
    "double": "DOUBLE",
    "false": "0",
    "row_id": "INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT",
    "now": "strftime('%Y-%m-%d %H:%M:%f', 'now')",
    "as_json": "",
    "replace_view": "DROP VIEW {name}; CREATE VIEW {name}",
    "labels": "coalesce(json_extract(p.pod_json, '$.metadata.labels'), '{}')",
    "each_container": "json_each(p.containers_json) c",
    "container_columns": ", ".join(
        f"json_extract(c.value, '$[{index}]') AS {name}" for index, name in enumerate(_CONTAINER)
    ),
}
_POSTGRES = {
    "time": "TIMESTAMPTZ",
    "double": "DOUBLE PRECISION",
    "false": "false",
    "row_id": "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
    "now": "statement_timestamp()",
    "as_json": "::jsonb",
    "replace_view": "CREATE OR REPLACE VIEW {name}",
    "labels": "coalesce(nullif(p.pod_json::jsonb #> '{metadata,labels}', 'null'), '{}')",
    "each_container": "LATERAL jsonb_array_elements(p.containers_json::jsonb) c ON true",
    "container_columns": ", ".join(
        f"(c.value ->> {index})::{kind} AS {name}" for index, (name, kind) in enumerate(_CONTAINER.items())
    ),
}


_EPOCH = "'1970-01-01 00:00:00.000'"
# Until a node has been judged, it reads `unknown`. The rules count from when the cloud first reads them.
_OLD_NODES = (
    "UPDATE node_rows SET current_at = last_seen",
    f"""INSERT INTO assessed_nodes (node, problem, assessed_at, token, version, history_id, downtime_id,
        behind, forgotten, stale, rules_digest, node_version, node_seq, pods_mark, reconciled_mark, pending_json)
    SELECT node, 'the store is being upgraded', {_EPOCH}, 0, 0, 0, 0, true, false, false, 0, 0, 0, '', '', '[]'
    FROM node_rows""",
    f"INSERT INTO assessed_rules (node, since, rules_json) SELECT node, {_EPOCH}, '' FROM node_rows",
)


_HISTORY_TEXTS = """SELECT attname FROM pg_attribute
    WHERE attrelid = 'history_rows'::regclass AND atttypid = 'text'::regtype"""
_HAS_LZ4 = "SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"


def _compress_history(connection: Connection) -> None:
    """Have Postgres compress each new row of history, and keep it whole in its page.

    Postgres compresses only a row of over 2,032 bytes, whatever `toast_tuple_target` says, and many are just below
    that. The padding lifts every row over it, and itself shrinks to about 30 bytes.
    """
    changes = ["SET (toast_tuple_target = 128)", "ALTER padding SET DEFAULT repeat(' ', 2032)"]
    columns = connection.scalars(text(_HISTORY_TEXTS)).all()
    changes += [f"ALTER {name} SET STORAGE MAIN" for name in columns]
    if connection.scalar(text(_HAS_LZ4)):  # From Postgres 14. The default, pglz, is as small and slower.
        changes += [f"ALTER {name} SET COMPRESSION lz4" for name in columns]
    connection.exec_driver_sql(f"ALTER TABLE history_rows {', '.join(changes)}")


def _start_backfill(connection: Connection) -> None:
    last_spell, last_change = (
        connection.scalar(text(f"SELECT max(id) FROM {table}")) or 0
        for table in ("node_spells", "history_rows")
    )
    if last_spell or last_change:
        progress = json.dumps({"stage": "pods", "last_spell_id": last_spell, "last_history_id": last_change})
        connection.execute(
            text("INSERT INTO settings VALUES ('backfill', :progress)"), {"progress": progress}
        )
    for statement in _OLD_NODES:
        connection.exec_driver_sql(statement)


def upgrade() -> None:
    connection = op.get_bind()
    words = _SQLITE if connection.dialect.name == "sqlite" else _POSTGRES
    words = words | {"lease_expired": _LEASE_EXPIRED.format(**words)}
    stale = _STALE.format(**words)
    script = [
        *(
            f"ALTER TABLE {table} ADD COLUMN {each}"
            for table, added in _NEW_COLUMNS.items()
            for each in added
        ),
        _TABLES,
        *(f"{words['replace_view'].format(name=name)} AS {query}" for name, query in _REPLACED_VIEWS.items()),
        *(f"CREATE VIEW {name} AS {query}" for name, query in _NEW_VIEWS.items()),
    ]
    statements = ";".join(script).format(
        stale=stale,
        pod_stale=f"({stale} OR p.health = 'unknown')",
        stale_since=_STALE_SINCE.format(**words),
        unjudged=_UNJUDGED.format(**words),
        forwarding=_FORWARDING,
        **words,
    )
    for statement in statements.split(";"):
        connection.exec_driver_sql(statement)
    if connection.dialect.name == "postgresql":
        _compress_history(connection)
    _start_backfill(connection)
