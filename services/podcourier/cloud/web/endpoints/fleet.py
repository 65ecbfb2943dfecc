"""The fleet as a whole: its counts, its map and its sites' labels."""

from collections import Counter, defaultdict
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from podcourier.cloud.queries import nodes, site_labels, workloads
from podcourier.cloud.queries.fetching.natural_order import natural
from podcourier.cloud.queries.fetching.rows import NamedRow
from podcourier.cloud.queries.incidents.details import count_open
from podcourier.cloud.web.endpoints.base import Answer, Endpoint
from podcourier.cloud.web.endpoints.parameters import NodeSelector, Text
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.rules import IncidentKind

_MAX_MAP_CELLS = 1200
_MIN_GROUP_CELLS = 12

_Map = Annotated[
    list[tuple[str, nodes.NodeHealth]],
    Field(description="Names and healths: of the worst, if there are too many."),
]
_InTrouble = Annotated[int, Field(description="How many of these nodes `nodes?health=trouble` lists.")]


class PodCounts(BaseModel):
    ok: int
    not_ready: int
    stale: int


class IncidentCounts(BaseModel):
    open: int
    muted: int = Field(description="Of the open ones.")
    kinds: dict[IncidentKind, int] = Field(description="The open ones by kind, for the kinds that have any.")


class Group(BaseModel):
    value: str | None = Field(description="Null for the sites that lack the label.")
    nodes: dict[nodes.NodeHealth, int]
    in_trouble: _InTrouble
    map: _Map


class Fleet(Answer):
    nodes: dict[nodes.NodeHealth, int]
    in_trouble: _InTrouble
    pods: PodCounts
    workloads: dict[workloads.WorkloadHealth, int]
    incidents: IncidentCounts
    backlog: int = Field(description="The changes that waited at the sites when each last reported.")
    backlog_unknown: int = Field(
        description="How many sites are not heard, so that their backlog is unknown."
    )
    map: _Map
    groups: list[Group] | None = Field(description="With `group_by`, one for each value of that label.")


def _counts_and_map(worst_first: list[NamedRow], cells: int) -> Json:
    by_health = Counter(node.health for node in worst_first)
    return {
        "nodes": {health: by_health[health] for health in nodes.WORST_FIRST},
        "in_trouble": sum(node.health not in nodes.NO_TROUBLE for node in worst_first),
        "map": sorted(
            ((node.node, node.health) for node in worst_first[:cells]), key=lambda cell: natural(cell[0])
        ),
    }


def _groups(worst_first: list[NamedRow], label: str) -> list[Json]:
    """Each group has a share of the map that fits its size."""
    members = defaultdict(list)
    for node in worst_first:
        members[node.labels.get(label)].append(node)
    return [
        {"value": value}
        | _counts_and_map(sites, max(_MAX_MAP_CELLS * len(sites) // len(worst_first), _MIN_GROUP_CELLS))
        for value, sites in sorted(
            members.items(), key=lambda each: (each[0] is None, natural(each[0] or ""))
        )
    ]


class GetFleet(Endpoint):
    """The nodes, pods, workloads and open incidents counted, and a map of the nodes."""

    answer = Fleet
    node_selector: NodeSelector = ()
    group_by: Text | None = Field(None, description="The key of a site's label.")

    def respond(self, connection: Connection) -> Json:
        wanted = self.to_filter()
        found = nodes.worst_first(connection, wanted)
        return _counts_and_map(found, _MAX_MAP_CELLS) | {
            "pods": nodes.pod_totals(found),
            "workloads": workloads.count_by_health(connection, wanted),
            "incidents": count_open(connection, wanted),
            "backlog": sum(node.backlog for node in found),
            "backlog_unknown": sum(not node.backlog_known for node in found),
            "groups": _groups(found, self.group_by) if self.group_by else None,
        }


class LabelValue(BaseModel):
    value: str
    nodes: int


class Label(BaseModel):
    key: str
    total: int = Field(description="How many values it has.")
    values: list[LabelValue] = Field(description=f"The commonest {site_labels.MAX_VALUES}.")


class Labels(Answer):
    items: list[Label]


class ListLabels(Endpoint):
    """The keys and values of the sites' labels."""

    answer = Labels
    node_selector: NodeSelector = ()

    def respond(self, connection: Connection) -> Json:
        return {"items": site_labels.keys_and_values(connection, self.to_filter())}
