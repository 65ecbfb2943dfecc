"""Finds the pod that a mirror shows. A mirror's name cannot be decoded, so candidates' names are computed."""

from typing import NamedTuple

import orjson
from sqlalchemy import Connection, func, select

from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.queries.following import PodKey, newest_of_each_name, pod_keys
from podcourier.cloud.store.schema.tables import ContainerRow, pod_rows

_pod = pod_rows.c
_MAY_BE_CUT = 120  # A pod's and its node's names that are shorter than this together are whole in a mirror's.


class MirroredContainer(NamedTuple):
    pod: PodKey
    name: str  # As at the site.


def _mirrored_among(connection: Connection, nodes: list[str], mirror: str) -> PodKey | None:
    pods = pod_keys(connection, nodes)
    matching = (pod for pod in pods if names.mirror_name(pod.node, pod.namespace, pod.name) == mirror)
    return next(iter(newest_of_each_name(matching).values()), None)


def _mirrored_pod(connection: Connection, mirror: str) -> PodKey | None:
    if pod := _mirrored_among(connection, names.possible_nodes(mirror), mirror):
        return pod
    is_long = func.length(_pod.name) + func.length(_pod.node) >= _MAY_BE_CUT
    long_names = connection.execute(select(_pod.node, _pod.namespace, _pod.name).where(is_long)).all()
    nodes = [row.node for row in long_names if names.mirror_name(*row) == mirror]
    return _mirrored_among(connection, nodes, mirror)


def find_container(
    connection: Connection, forwarding: ForwardSettings, namespace: str, mirror: str, container: str
) -> MirroredContainer | None:
    """The arguments are names in the cluster. None unless they are those of a mirror."""
    pod = _mirrored_pod(connection, mirror)
    # RBAC grants logs by namespace, so a pod of the same name in another namespace must get none.
    if pod is None or forwarding.namespace_for(pod.namespace) != namespace:
        return None
    listed = connection.scalar(select(_pod.containers_json).filter_by(node=pod.node, uid=pod.uid))
    at_site = (ContainerRow(*row).name or "" for row in orjson.loads(listed or "[]"))
    return MirroredContainer(
        pod, next((name for name in at_site if names.dns_label(name) == container), container)
    )
