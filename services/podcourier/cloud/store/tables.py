"""The tables behind the SQL interface. They are private: users read the views in `views.py`."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

from podcourier.cloud.store.timestamps import Timestamp

metadata = MetaData()
_RowId = BigInteger().with_variant(Integer(), "sqlite")
# A finished job is no trouble. SQLite uses a partial index only for a query that spells this the same.
POD_NOT_READY = "(NOT ready AND coalesce(phase, '') <> 'Succeeded')"

node_rows = Table(
    "node_rows",
    metadata,
    Column("node", Text, primary_key=True),
    Column("state", Text, nullable=False),
    Column("state_since", Timestamp, nullable=False),
    Column("last_seen", Timestamp),
    Column("overdue_at", Timestamp),  # Three heartbeats after last_seen.
    Column("present", Boolean, nullable=False),  # The stream's holder is online, even in a conflict.
    Column("stream", Text),
    Column("seq", BigInteger, nullable=False),
    Column("conn", Text),
    Column("swept", Boolean, nullable=False),  # No pod of another stream is left.
    Column("was_live", Boolean, nullable=False),  # This stream has named every pod of the site.
    Column("switched_at", Timestamp),
    Column("switched_before_at", Timestamp),
    Column("refused_at", Timestamp),
    Column("heartbeat_s", Double, nullable=False),
    Column("pods", Integer, nullable=False),
    Column("births", BigInteger, nullable=False),  # Pods ever seen; numbers pod_rows.born.
    Column("backlog", BigInteger, nullable=False),
    Column("history_dropped", BigInteger, nullable=False),
    Column("edge_dropped", BigInteger, nullable=False),  # The edge's own count, which a wipe resets.
    Column("source_error", Text),
    Column("source_failing_since", Timestamp),
    Column("clock_skew_s", Double),
    Column("agent_version", Text),
    Column("addresses", Text),  # A JSON list.
    Column("version", BigInteger, nullable=False),  # Changes when followers have something to read.
)

pod_rows = Table(
    "pod_rows",
    metadata,
    Column("node", Text, primary_key=True),
    Column("uid", Text, primary_key=True),
    Column("namespace", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("stream", Text, nullable=False),
    Column("born", BigInteger, nullable=False),
    Column("digest", BigInteger, nullable=False),  # Of the names, status_json and pod_json.
    Column("workload", Text, nullable=False),
    Column("phase", Text),
    Column("status", Text, nullable=False),
    Column("ready", Boolean, nullable=False),
    Column("ready_since", Timestamp, nullable=False),
    Column("ready_containers", Integer, nullable=False),
    Column("total_containers", Integer, nullable=False),
    Column("restarts", BigInteger, nullable=False),
    Column("pod_ip", Text),
    Column("host_ip", Text),
    Column("kube_node", Text),
    Column("created_at", Timestamp),
    Column("deleting_at", Timestamp),
    Column("observed_at", Timestamp, nullable=False),
    Column("received_at", Timestamp, nullable=False),
    # JSON is kept as text, which is twice as quick to write as jsonb. The views give it its type.
    Column("pod_json", Text),
    Column("containers_json", Text, nullable=False),
    Column("status_json", Text, nullable=False),
    *(
        Index(f"pod_rows_{name}", name)
        for name in ("uid", "name", "workload", "pod_ip", "host_ip", "kube_node")
    ),
    Index(
        "pod_rows_not_ready", "node", sqlite_where=text(POD_NOT_READY), postgresql_where=text(POD_NOT_READY)
    ),
)

history_rows = Table(
    "history_rows",
    metadata,
    Column("id", _RowId, primary_key=True),
    Column("node", Text, nullable=False),
    Column("uid", Text, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("workload", Text, nullable=False),
    Column("removed", Boolean, nullable=False),
    Column("phase", Text),
    Column("status", Text, nullable=False),
    Column("ready", Boolean, nullable=False),
    Column("restarts", BigInteger, nullable=False),
    Column("observed_at", Timestamp, nullable=False),
    Column("received_at", Timestamp, nullable=False),
    Column("pod_digest", BigInteger, nullable=False),
    Column("labels_json", Text),  # Null in a removal.
    Column("status_json", Text),
    Index("history_rows_pod", "node", "uid", "id"),
    Index("history_rows_name", "name"),
    sqlite_autoincrement=True,
)

node_history_rows = Table(
    "node_spells",
    metadata,
    Column("id", _RowId, primary_key=True),
    Column("node", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("since", Timestamp, nullable=False),
    Column("until", Timestamp),
    Column("reason", Text),
    Index("node_spells_node", "node", "until"),
)

reject_rows = Table(
    "reject_rows",
    metadata,
    Column("id", _RowId, primary_key=True),
    Column("node", Text, nullable=False),
    Column("received_at", Timestamp, nullable=False),
    Column("reason", Text, nullable=False),
    Column("excerpt", Text, nullable=False),
    Index("reject_rows_node", "node", "id"),
)

# Only the forwarder writes here, so it never waits for a row that ingest holds.
forward_rows = Table(
    "forward_rows",
    metadata,
    Column("node", Text, primary_key=True),
    Column("uid", Text, primary_key=True),
    Column("digest", BigInteger, nullable=False),  # The pod_rows.digest that `state` speaks of.
    Column("state", Text, nullable=False),
    Column("error", Text),
    Column("mirror_uid", Text),
    Index("forward_rows_mirror_uid", "mirror_uid"),
)

# With the row ("forwarding", "on"), pods.forward_state is no longer "off".
settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
