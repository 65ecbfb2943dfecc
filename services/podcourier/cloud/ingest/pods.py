"""Writes to some of a node's pods. The caller holds the node's row."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, bindparam

from podcourier.cloud.store.tables import pod_rows

_CHOSEN = (pod_rows.c.node == bindparam("of")) & pod_rows.c.uid.in_(bindparam("uids", expanding=True))
_DELETE = pod_rows.delete().where(_CHOSEN)
_SET_STREAM = pod_rows.update().where(_CHOSEN).values(stream=bindparam("to"))


def delete(connection: Connection, node: str, uids: Collection[str]) -> None:
    connection.execute(_DELETE, {"of": node, "uids": list(uids)})


def set_streams(connection: Connection, node: str, streams: Mapping[str, str]) -> None:
    """Note, by UID, which stream wrote each pod last."""
    for stream in set(streams.values()):
        uids = [uid for uid in streams if streams[uid] == stream]
        connection.execute(_SET_STREAM, {"of": node, "uids": uids, "to": stream})
