"""Which labels the sites have."""

from collections import Counter, defaultdict

from sqlalchemy import Connection, select

from podcourier.cloud.queries.fetching.natural_order import natural
from podcourier.cloud.queries.fetching.rows import RowDict
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.schema import views

MAX_VALUES = 200


def keys_and_values(connection: Connection, wanted: Filter) -> list[RowDict]:
    """Each key with its number of values, and the commonest of them with their sites counted."""
    sites: dict[str, Counter[str]] = defaultdict(Counter)
    for labels in connection.scalars(select(views.nodes.c.labels).where(*wanted.by_pod(views.nodes))):
        for key, value in labels.items():
            sites[key][value] += 1

    def listed(counts: Counter[str]) -> list[RowDict]:
        commonest = sorted(counts, key=lambda value: (-counts[value], natural(value)))[:MAX_VALUES]
        return [{"value": value, "nodes": counts[value]} for value in sorted(commonest, key=natural)]

    return [
        {"key": key, "total": len(sites[key]), "values": listed(sites[key])}
        for key in sorted(sites, key=natural)
    ]
