"""Brings what the API server says, in lists, watches and answers to our writes, into the fleet."""

import sys
import time
from collections import OrderedDict

from podcourier.cloud.forward.cache.site_cache import Fleet
from podcourier.cloud.forward.kube.reflector import Reflector
from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.sites import Site
from podcourier.cloud.forward.plan.summaries import ApiLease, ApiNode, ApiPod
from podcourier_schemas.kubernetes import Json

# Someone else's change is answered after this pause, which bounds a tug of war with them.
_DRIFT_PAUSE_S = 0.5
_DELETIONS_REMEMBERED = 10_000


def _is_news(item: Json, known: ApiPod | ApiNode | ApiLease | None, listed: bool = False) -> bool:
    """A watch can trail the answers to our own writes."""
    if known is None:
        return True
    version = int(item["metadata"]["resourceVersion"])
    return version != known.version if listed else version > known.version


def _address(pod: Json) -> str:
    return sys.intern(f"{pod['metadata']['namespace']}/{pod['metadata']['name']}")


class ClusterView:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._just_deleted: OrderedDict[str, None] = OrderedDict()
        labelled, bound = {"labelSelector": names.EDGE_SELECTOR}, {"fieldSelector": "spec.nodeName!="}
        self.nodes = Reflector(names.NODES, labelled, self._saw_node, self._lost_node, self._keep_nodes)
        self.leases = Reflector(names.LEASES, {}, self._saw_lease, self._lost_lease, self._keep_leases)
        # No selector can say "bound to a labelled Node", and a pod that is no mirror has no label of ours.
        self.pods = Reflector(names.PODS, bound, self._saw_pod, self._lost_pod, self._keep_pods)

    def wrote_pod(self, site: Site, address: str, answer: Json | None) -> None:
        """None: the pod is gone."""
        if answer is not None and answer["metadata"]["uid"] in self._just_deleted:
            return  # The watch overtook this answer.
        if answer is None or _is_news(answer, site.api_pods.get(address)):
            self._put_pod(site, address, answer)

    def wrote_node(self, site: Site, answer: Json | None) -> None:
        if answer is None or _is_news(answer, site.node):
            self._put_node(site, answer)

    def wrote_lease(self, site: Site, answer: Json) -> None:
        if _is_news(answer, site.lease):
            self._put_lease(site, answer)

    def _put_pod(self, site: Site, address: str, item: Json | None) -> None:
        before = site.api_pods.pop(address, None)
        seen = None if item is None else ApiPod.of(item, before)
        if seen is not None:
            site.api_pods[address] = seen
        was, now = (pod.site_uid if pod and not pod.is_mirror else None for pod in (before, seen))
        if was == now:
            return
        if was is not None and site.real.get(was) == address:
            del site.real[was]
        if now is not None:
            site.real[now] = address
        # A real pod takes the place of a mirror, or leaves room for one.
        for pod in (site.pods.get(was or ""), site.pods.get(now or ""), site.mirrored.get(address)):
            if pod is not None:
                pod.delivered = False
                self._fleet.review_pods(site, [pod])
                self._drifted(site, pod.mirror)

    def _drifted(self, site: Site, address: str) -> None:
        if (site.node or site.forgotten) and self._fleet.pods_known.is_set():
            self._fleet.pod_work.add_after((site.name, address), _DRIFT_PAUSE_S)

    def _saw_pod(self, item: Json, listed: bool) -> None:
        site, address = self._fleet.site(item["spec"]["nodeName"]), _address(item)
        if _is_news(item, site.api_pods.get(address), listed):
            self._put_pod(site, address, item)
            self._drifted(site, address)

    def _lost_pod(self, item: Json) -> None:
        self._just_deleted[item["metadata"]["uid"]] = None
        if len(self._just_deleted) > _DELETIONS_REMEMBERED:
            self._just_deleted.popitem(last=False)
        site, address = self._fleet.site(item["spec"]["nodeName"]), _address(item)
        if (known := site.api_pods.get(address)) and known.uid == item["metadata"]["uid"]:
            self._put_pod(site, address, None)
            self._drifted(site, address)

    def _keep_pods(self, uids: set[str]) -> None:
        for site in self._fleet.sites.values():
            for address in [address for address, pod in site.api_pods.items() if pod.uid not in uids]:
                self._put_pod(site, address, None)

    def _put_node(self, site: Site, item: Json | None) -> None:
        with self._fleet.changing(site):
            if site.node is None:
                site.lease_moved_at = time.monotonic()  # A kubelet's silence counts from now.
            elif item is None:
                site.node_missing_since = time.time()
            site.node = None if item is None else ApiNode.of(item, site.node)
            site.node_error = None

    def _saw_node(self, item: Json, listed: bool) -> None:
        site = self._fleet.site(item["metadata"]["name"])
        if _is_news(item, site.node, listed):
            self._put_node(site, item)
            self._fleet.node_work.add_after((site.name, "Node"), _DRIFT_PAUSE_S)

    def _lost_node(self, item: Json) -> None:
        site = self._fleet.site(item["metadata"]["name"])
        if site.node and site.node.uid == item["metadata"]["uid"]:
            self._put_node(site, None)

    def _keep_nodes(self, uids: set[str]) -> None:
        for site in self._fleet.sites.values():
            if site.node and site.node.uid not in uids:
                self._put_node(site, None)

    def _put_lease(self, site: Site, item: Json | None) -> None:
        with self._fleet.changing(site):
            before = site.lease
            site.lease = None if item is None else ApiLease.of(item, before, time.monotonic())
            if not (before and site.lease and before.renew_time == site.lease.renew_time):
                site.lease_moved_at = time.monotonic()

    def _saw_lease(self, item: Json, listed: bool) -> None:
        site = self._fleet.site(item["metadata"]["name"])
        if _is_news(item, site.lease, listed):
            self._put_lease(site, item)
            if site.node and site.lease and not site.lease.renewed_by_us:
                self._fleet.lease_work.add_after((site.name, "Lease"), _DRIFT_PAUSE_S)

    def _lost_lease(self, item: Json) -> None:
        site = self._fleet.site(item["metadata"]["name"])
        if site.lease and site.lease.uid == item["metadata"]["uid"]:
            self._put_lease(site, None)
            self._fleet.lease_work.add_after((site.name, "Lease"), _DRIFT_PAUSE_S)

    def _keep_leases(self, uids: set[str]) -> None:
        for site in self._fleet.sites.values():
            site.lease_moved_at = time.monotonic()  # An outage of the server silences a kubelet too.
            if site.lease and site.lease.uid not in uids:
                self._put_lease(site, None)
