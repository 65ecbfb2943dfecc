"""The tables, and the six views of the SQL interface."""

from alembic import op

revision = "0001"
down_revision = None

_TABLES = """
CREATE TABLE node_rows (
    node TEXT NOT NULL PRIMARY KEY,
    state TEXT NOT NULL,
    state_since {time} NOT NULL,
    last_seen {time},
    overdue_at {time},
    present BOOLEAN NOT NULL,
    stream TEXT,
    seq BIGINT NOT NULL,
    conn TEXT,
    swept BOOLEAN NOT NULL,
    was_live BOOLEAN NOT NULL,
    switched_at {time},
    switched_before_at {time},
    refused_at {time},
    heartbeat_s {double} NOT NULL,
    pods INTEGER NOT NULL,
    births BIGINT NOT NULL,
    backlog BIGINT NOT NULL,
    history_dropped BIGINT NOT NULL,
    edge_dropped BIGINT NOT NULL,
    source_error TEXT,
    source_failing_since {time},
    clock_skew_s {double},
    agent_version TEXT,
    addresses TEXT,
    version BIGINT NOT NULL
) {room_for_updates};

CREATE TABLE pod_rows (
    node TEXT NOT NULL,
    uid TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    stream TEXT NOT NULL,
    born BIGINT NOT NULL,
    digest BIGINT NOT NULL,
    workload TEXT NOT NULL,
    phase TEXT,
    status TEXT NOT NULL,
    ready BOOLEAN NOT NULL,
    ready_since {time} NOT NULL,
    ready_containers INTEGER NOT NULL,
    total_containers INTEGER NOT NULL,
    restarts BIGINT NOT NULL,
    pod_ip TEXT,
    host_ip TEXT,
    kube_node TEXT,
    created_at {time},
    deleting_at {time},
    observed_at {time} NOT NULL,
    received_at {time} NOT NULL,
    pod_json TEXT,
    containers_json TEXT NOT NULL,
    status_json TEXT NOT NULL,
    PRIMARY KEY (node, uid)
) {room_for_updates};
CREATE INDEX pod_rows_uid ON pod_rows (uid);
CREATE INDEX pod_rows_name ON pod_rows (name);
CREATE INDEX pod_rows_workload ON pod_rows (workload);
CREATE INDEX pod_rows_pod_ip ON pod_rows (pod_ip);
CREATE INDEX pod_rows_host_ip ON pod_rows (host_ip);
CREATE INDEX pod_rows_kube_node ON pod_rows (kube_node);
CREATE INDEX pod_rows_not_ready ON pod_rows (node) WHERE NOT ready AND coalesce(phase, '') <> 'Succeeded';

CREATE TABLE history_rows (
    id {row_id},
    node TEXT NOT NULL,
    uid TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    workload TEXT NOT NULL,
    removed BOOLEAN NOT NULL,
    phase TEXT,
    status TEXT NOT NULL,
    ready BOOLEAN NOT NULL,
    restarts BIGINT NOT NULL,
    observed_at {time} NOT NULL,
    received_at {time} NOT NULL,
    pod_digest BIGINT NOT NULL,
    labels_json TEXT,
    status_json TEXT
) {uncompressed};
CREATE INDEX history_rows_pod ON history_rows (node, uid, id);
CREATE INDEX history_rows_name ON history_rows (name);

CREATE TABLE node_spells (
    id {row_id},
    node TEXT NOT NULL,
    state TEXT NOT NULL,
    since {time} NOT NULL,
    until {time},
    reason TEXT
);
CREATE INDEX node_spells_node ON node_spells (node, until);

CREATE TABLE reject_rows (
    id {row_id},
    node TEXT NOT NULL,
    received_at {time} NOT NULL,
    reason TEXT NOT NULL,
    excerpt TEXT NOT NULL
);
CREATE INDEX reject_rows_node ON reject_rows (node, id);

CREATE TABLE forward_rows (
    node TEXT NOT NULL,
    uid TEXT NOT NULL,
    digest BIGINT NOT NULL,
    state TEXT NOT NULL,
    error TEXT,
    mirror_uid TEXT,
    PRIMARY KEY (node, uid)
);
CREATE INDEX forward_rows_mirror_uid ON forward_rows (mirror_uid);

CREATE TABLE settings (name TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL)
"""

_VIEWS = """
CREATE VIEW pods AS
SELECT p.node, p.uid, p.namespace, p.name, p.workload, p.phase, p.status, p.ready, p.ready_since,
    p.ready_containers, p.total_containers, p.restarts, p.pod_ip, p.host_ip, p.kube_node,
    {labels} AS labels, p.created_at, p.deleting_at, p.status_json{as_json} AS status_json,
    p.observed_at, p.received_at, n.state AS node_state, {stale} AS stale,
    CASE WHEN NOT {forwarding} THEN 'off'
        WHEN f.digest = p.digest OR f.state = 'blocked' THEN f.state
        ELSE 'pending' END AS forward_state,
    CASE WHEN {forwarding} THEN f.error END AS forward_error
FROM pod_rows p
JOIN node_rows n ON n.node = p.node
LEFT JOIN forward_rows f ON f.node = p.node AND f.uid = p.uid;

CREATE VIEW containers AS
SELECT p.node, p.uid, p.namespace, p.name AS pod, p.workload, {container_columns}, {stale} AS stale
FROM pod_rows p
JOIN node_rows n ON n.node = p.node
JOIN {each_container};

CREATE VIEW history AS
SELECT id, node, uid, namespace, name, workload, removed, phase, status, ready, restarts,
    status_json{as_json} AS status_json, observed_at, received_at
FROM history_rows;

CREATE VIEW nodes AS
SELECT node, state, state_since, last_seen, pods, backlog, history_dropped, source_error, clock_skew_s,
    agent_version
FROM node_rows;

CREATE VIEW node_history AS SELECT node, state, since, until, reason FROM node_spells;

CREATE VIEW rejects AS SELECT node, received_at, reason, excerpt FROM reject_rows
"""

# pod_rows.containers_json holds a JSON array for each container, with these values in this order.
_CONTAINER = {
    **dict.fromkeys(("name", "kind", "image", "image_id", "state", "reason"), "text"),
    "exit_code": "integer",
    "ready": "boolean",
    "restarts": "integer",
    "started_at": "timestamptz",
}
_STALE = "(n.state <> 'online' OR n.source_error IS NOT NULL OR n.overdue_at < {now})"
_FORWARDING = "EXISTS (SELECT 1 FROM settings s WHERE s.name = 'forwarding' AND s.value = 'on')"

_SQLITE = {
    "time": "TEXT",
    "double": "DOUBLE",
    "row_id": "INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT",
    "room_for_updates": "",
    "uncompressed": "",
    "as_json": "",
    "labels": "coalesce(json_extract(p.pod_json, '$.metadata.labels'), '{}')",
    "stale": _STALE.format(now="strftime('%Y-%m-%d %H:%M:%f', 'now')"),
    "each_container": "json_each(p.containers_json) c",
    "container_columns": ", ".join(
        f"json_extract(c.value, '$[{index}]') AS {name}" for index, name in enumerate(_CONTAINER)
    ),
}
_POSTGRES = {
    "time": "TIMESTAMPTZ",
    "double": "DOUBLE PRECISION",
    "row_id": "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
    # Compressing each row of over 2 KB would cost more time than all the rest of its write.
    "room_for_updates": "WITH (fillfactor = 70, toast_tuple_target = 8160)",
    "uncompressed": "WITH (toast_tuple_target = 8160)",
    "as_json": "::jsonb",
    "labels": "coalesce(nullif(p.pod_json::jsonb #> '{metadata,labels}', 'null'), '{}')",
    "stale": _STALE.format(now="statement_timestamp()"),
    "each_container": "LATERAL jsonb_array_elements(p.containers_json::jsonb) c ON true",
    "container_columns": ", ".join(
        f"(c.value ->> {index})::{kind} AS {name}" for index, (name, kind) in enumerate(_CONTAINER.items())
    ),
}


def upgrade() -> None:
    connection = op.get_bind()
    words = _SQLITE if connection.dialect.name == "sqlite" else _POSTGRES
    for statement in f"{_TABLES};{_VIEWS}".format(forwarding=_FORWARDING, **words).split(";"):
        connection.exec_driver_sql(statement)
