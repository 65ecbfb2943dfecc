"""The pod index: from one fact about a Running pod to another.

with PodIndex("postgres://podcourier@db/podcourier") as index:
    address = index.lookup("pod-ip", host_ip="10.0.0.7", selector="app=pos")
"""

from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

from podcourier.cloud.queries.pods.live import select_pods
from podcourier.cloud.queries.selection.filters import Filter
from podcourier.cloud.store.database import read_store
from podcourier.cloud.store.schema import views
from podcourier.errors import PodcourierError, UsageError

__all__ = ["Match", "NoMatch", "PodIndex", "SeveralMatches", "Want"]

Want = Literal["pod-ip", "host-ip", "kube-node", "uid"]
_MAX_LISTED = 20


@dataclass(frozen=True)
class Match:
    node: str
    namespace: str
    name: str
    uid: str
    phase: str | None
    value: str | None


class _LookupFailed(PodcourierError, LookupError):
    def __init__(self, message: str, matches: list[Match]) -> None:
        super().__init__(message)
        self.matches = matches


class NoMatch(_LookupFailed):
    """`matches` holds the pods that match but are not Running, or lack the wanted value."""


class SeveralMatches(_LookupFailed):
    """`matches` holds the Running pods, which differ in the wanted value."""


def _summarize(matches: list[Match], want: Want) -> str:
    def fact(match: Match) -> str:
        return (match.value or f"no {want}") if match.phase == "Running" else match.phase or "no phase"

    listed = [f"{each.node}/{each.namespace}/{each.name} ({fact(each)})" for each in matches[:_MAX_LISTED]]
    more = len(matches) - len(listed)
    return ", ".join(listed) + (f" and {more} more" if more else "")


class PodIndex:
    """Reads the store that `db` names, as `--db` does. Safe to share between threads."""

    def __init__(self, db: str | None = None) -> None:
        self._database = read_store(db)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def lookup(
        self,
        want: Want,
        *,
        pod_ip: str | None = None,
        host_ip: str | None = None,
        kube_node: str | None = None,
        uid: str | None = None,
        selector: str | None = None,
        namespace: str | None = None,
        node: str | None = None,
        node_selector: str | None = None,
    ) -> str:
        """The one value of `want` among the Running pods that match all that is given.

        Several pods with the same value, such as a host's IP, count as one. Raises NoMatch or SeveralMatches.
        """
        if want not in get_args(Want):
            raise UsageError(f"Cannot look up {want!r}. Ask for one of {', '.join(get_args(Want))}.")
        keys = {"pod_ip": pod_ip, "host_ip": host_ip, "kube_node": kube_node, "uid": uid}
        if all(key is None for key in keys.values()):
            raise UsageError("Nothing to look up by. Give a pod IP, a host IP, a Kubernetes node or a UID.")
        keys |= {"namespace": namespace, "node": node, "node_selector": node_selector}
        given = {name: value for name, value in keys.items() if value is not None}
        for value in given.values():
            if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in value):
                raise UsageError(f"{value!r} holds a character that no name has. Check how it was typed.")
        nodes = () if node is None else (node,)
        wanted = Filter(pod_ip=pod_ip, host_ip=host_ip, kube_node=kube_node, uid_or_mirror_uid=uid)
        wanted = replace(
            wanted, nodes=nodes, node_selector=node_selector, namespace=namespace, selector=selector
        )
        columns = views.pods.c["node", "namespace", "name", "uid", "phase", want.replace("-", "_")]
        query = select_pods(wanted).with_only_columns(*columns)
        with self._database.reading() as connection:
            found = [Match(*row) for row in connection.execute(query)]
        running = [match for match in found if match.phase == "Running" and match.value]
        values = {match.value for match in running if match.value}
        if len(values) == 1:
            return values.pop()
        terms = [f"{name.replace('_', '-')} {value}" for name, value in given.items()]
        criteria = " and ".join([*terms, f"labels {selector}"] if selector else terms)
        if values:
            raise SeveralMatches(
                f"The Running pods with {criteria} differ in {want}: {_summarize(running, want)}. "
                "Narrow them by label, namespace or node.",
                running,
            )
        hint = f"Near matches: {_summarize(found, want)}." if found else "See `podcourier get pods -o wide`."
        raise NoMatch(f"No Running pod with {criteria} has a {want}. {hint}", found)
