"""Follows one roll-out over time."""

from datetime import timedelta

from podcourier.cloud.queries.rollout.reading import read_sites, unknown_nodes
from podcourier.cloud.queries.rollout.verdict import WORST_FIRST, Goal, Verdict, judge_site
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.queries.staleness import store_time
from podcourier.cloud.store.database import Database


class Gate:
    def __init__(self, wanted: Filter, image: str, up_for: timedelta) -> None:
        self._wanted, self._image, self._up_for = wanted, image, up_for
        self._goal: Goal | None = None
        # A site stays in the count while it has no pod, as it may have none in the middle of a deployment.
        self._nodes: set[str] = set()

    def check(self, database: Database) -> list[Verdict]:
        """The worst come first."""
        with database.reading(snapshot=True) as connection:
            now = store_time(connection)
            goal = self._goal = self._goal or Goal(self._image, self._up_for, now)
            sites = read_sites(connection, self._wanted, goal.crashes_since)
            unknown = unknown_nodes(connection, self._wanted.nodes)
        self._nodes.update(site.node for site in sites if site.pods or site.workloads)
        verdicts = (judge_site(site, goal, now) for site in sites)
        # A container that crashed may have been removed, and have left nothing else behind.
        listed = [each for each in verdicts if each.node in self._nodes or each.state == "failed"]
        # A mistyped name must not let a batch pass without that site.
        listed += [Verdict(node, "silent", None, "the fleet has no such node") for node in unknown]
        return sorted(listed, key=lambda each: (WORST_FIRST.index(each.state), each.node))
