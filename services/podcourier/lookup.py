"""The pod index: from one fact about a Running pod to another.

with PodIndex("postgres://podcourier@db/podcourier") as index:
    address = index.lookup("pod-ip", host_ip="10.0.0.7", selector="app=pos")
"""

import ipaddress
from dataclasses import dataclass
from typing import Literal, Self, get_args

from sqlalchemy import ColumnElement, Executable, select, tuple_, union_all

from podcourier.cloud.queries.selectors import label_filter
from podcourier.cloud.store import views
from podcourier.cloud.store.database import read_store
from podcourier.cloud.store.tables import forward_rows, pod_rows
from podcourier.errors import PodcourierError, UsageError

__all__ = ["Match", "NoMatch", "PodIndex", "SeveralMatches", "Want"]

Want = Literal["pod-ip", "host-ip", "kube-node", "uid"]
_LISTED = 20
_pods = views.pods.c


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
    """`matches` holds the pods that came close: they are not Running, or lack the wanted value."""


class SeveralMatches(_LookupFailed):
    """`matches` holds the Running pods, which differ in the wanted value."""


def _spellings(address: str) -> set[str]:
    try:
        return {address, str(ipaddress.ip_address(address))}
    except ValueError:
        return {address}


def _has_uid(uid: str) -> ColumnElement[bool]:
    """Its own or its mirror's. An OR across the two tables would use neither index."""
    own = select(pod_rows.c.node, pod_rows.c.uid).where(pod_rows.c.uid == uid)
    mirrored = select(forward_rows.c.node, forward_rows.c.uid).where(forward_rows.c.mirror_uid == uid)
    return tuple_(_pods.node, _pods.uid).in_(select(union_all(own, mirrored).subquery()))


def _listing(matches: list[Match], want: Want) -> str:
    def fact(match: Match) -> str:
        return (match.value or f"no {want}") if match.phase == "Running" else match.phase or "no phase"

    listed = [f"{match.node}/{match.namespace}/{match.name} ({fact(match)})" for match in matches[:_LISTED]]
    return ", ".join(listed) + (f" and {len(matches) - _LISTED} more" if len(matches) > _LISTED else "")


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
    ) -> str:
        """The one value of `want` among the Running pods that match all that is given.

        Pods that agree, as those of one host do on its IP, are one answer. Raises NoMatch or SeveralMatches.
        """
        if want not in get_args(Want):
            raise UsageError(f"Cannot look up {want!r}. Ask for one of {', '.join(get_args(Want))}.")
        keys = {"pod_ip": pod_ip, "host_ip": host_ip, "kube_node": kube_node, "uid": uid}
        if all(key is None for key in keys.values()):
            raise UsageError("Nothing to look up by. Give a pod IP, a host IP, a Kubernetes node or a UID.")
        given = {
            name: value
            for name, value in (keys | {"namespace": namespace, "node": node}).items()
            if value is not None
        }
        with self._database.reading() as connection:
            found = [Match(*row) for row in connection.execute(self._query(want, given, selector))]
        running = [match for match in found if match.phase == "Running" and match.value]
        values = {match.value for match in running if match.value}
        if len(values) == 1:
            return values.pop()
        terms = [f"{name.replace('_', '-')} {value}" for name, value in given.items()]
        asked = " and ".join([*terms, f"labels {selector}"] if selector else terms)
        if values:
            raise SeveralMatches(
                f"The Running pods with {asked} differ in {want}: {_listing(running, want)}. "
                "Narrow them by label, namespace or node.",
                running,
            )
        close = (
            f"These came close: {_listing(found, want)}." if found else "See `podcourier get pods -o wide`."
        )
        raise NoMatch(f"No Running pod with {asked} has a {want}. {close}", found)

    def _query(self, want: Want, given: dict[str, str], selector: str | None) -> Executable:
        conditions = [label_filter(selector or "", self._database.is_sqlite)]
        for name, value in given.items():
            if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in value):
                raise UsageError(f"{value!r} holds a character that no name has. Check how it was typed.")
            spellings = _spellings(value) if name.endswith("_ip") else {value}
            conditions.append(_has_uid(value) if name == "uid" else _pods[name].in_(spellings))
        order = _pods.node, _pods.namespace, _pods.name, _pods.uid
        return select(*order, _pods.phase, _pods[want.replace("-", "_")]).where(*conditions).order_by(*order)
