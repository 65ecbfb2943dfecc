"""Writes sites' labels to the store."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import orjson

from podcourier.cloud.ingest.nodes import queries as node_queries
from podcourier.cloud.labels.edits import Edit, edited, missing_from
from podcourier.cloud.store import bulk
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema.tables import SiteLabelRow, site_label_rows


class Labelled(NamedTuple):
    changed: list[str]
    added: list[str]  # The store did not have these nodes, and lists them as `unseen`.
    unknown: list[str]  # Nor these, which were given no label to keep.


def label_sites(database: Database, edits: Mapping[str, Edit], *, only_missing: bool = False) -> Labelled:
    """Apply every edit, or none. A changed node's version rises, so a running cloud reads it again.

    With `only_missing`, a site keeps the labels that it has, and gets as many of the others as fit.
    """
    now = time.time_ns() // 10**6
    given_labels = [node for node, edit in edits.items() if any(value is not None for value in edit.values())]
    with database.writing(patient=True) as connection:
        node_queries.add_missing(connection, given_labels, now)
        nodes = node_queries.lock(connection, edits)  # This also orders two edits of one node.
        stored = dict(bulk.rows_of_nodes(connection, site_label_rows, SiteLabelRow, nodes))
        rows = []
        for name in sorted(nodes):
            labels = orjson.loads(stored.get(name, "{}"))
            edit = missing_from(labels, edits[name]) if only_missing else edits[name]
            if (new := edited(name, labels, edit)) != labels:
                rows.append(SiteLabelRow(name, orjson.dumps(new).decode()))
        bulk.insert(connection, site_label_rows, rows, if_exists="update")
        changed = [nodes[row.node] for row in rows]
        added = [node.node for node in changed if node.version == 0]
        node_queries.save_as_changed(connection, changed, "labelled", now)
    return Labelled([row.node for row in rows], added, sorted(edits.keys() - nodes.keys()))
