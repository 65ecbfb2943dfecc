"""Deletes a retired site's objects from a cluster, for `podcourier forget`."""

import asyncio

from podcourier.cloud.forward.kube.client import Api
from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.failures import ApiError
from podcourier.cloud.forward.plan.nodes import plan_not_ready_annotation, plan_taints
from podcourier.cloud.forward.plan.pods import remove_mirror
from podcourier.cloud.forward.plan.sites import Role
from podcourier.cloud.forward.plan.steps import Write, deletion
from podcourier.cloud.forward.plan.summaries import ApiLease, ApiNode, ApiPod, has_kubelet
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.errors import UsageError
from podcourier.kubeconfig import load_access
from podcourier_schemas.names import NODE_RULE, is_node_name

_PASSES = 5  # A mirror with a finalizer takes two writes, and a conflict takes another pass.


async def _remaining_writes(api: Api, name: str) -> list[Write]:
    found = await api.find(names.NODES, name)
    if found is not None and not names.has_edge_label(found):
        return []
    writes = []
    for item in await api.items(names.PODS, {"fieldSelector": f"spec.nodeName={name}"}):
        if (pod := ApiPod.of(item, None)).is_mirror:
            writes.append(remove_mirror(names.full_name(item), pod))
    lease = ApiLease.of(found_lease) if (found_lease := await api.find(names.LEASES, name)) else None
    node = None if found is None else ApiNode.of(found, None)
    if node is not None and has_kubelet(node, lease):
        undo = plan_taints(name, node, Role.STANDING_BY) or plan_not_ready_annotation(name, node, False)
        return [*writes, undo] if undo else writes
    if node is not None and not node.terminating:
        writes.append(deletion(f"{names.NODES}/{name}", node.uid, f"delete Node {name}"))
    if lease is not None and not lease.belongs_to_kubelet:
        writes.append(deletion(f"{names.LEASES}/{name}", lease.uid, f"delete the Lease of Node {name}"))
    return writes


async def _forget(settings: ForwardSettings, name: str) -> int:
    count = 0
    async with Api(load_access(settings.kubeconfig, settings.context)) as api:
        for _ in range(_PASSES):
            if not (writes := await _remaining_writes(api, name)):
                break
            for write in writes:
                try:
                    await api.write(write)
                    count += 1
                except ApiError as error:
                    if not error.is_stale:  # A running forwarder may have deleted it first.
                        raise
    return count


def forget_in_cluster(settings: ForwardSettings, node: str) -> int:
    """Delete the site's mirrors, Node and Lease, and return how many writes that took.

    A Node without our label is not touched, and one with a kubelet only loses our marks. Forget the site in
    the store first, or a running forwarder creates them again.
    """
    if not is_node_name(node):
        raise UsageError(f"{node!r} is not a node's name, which is {NODE_RULE}.")
    return asyncio.run(_forget(settings, node))
