"""Applies the API server's lists, watch events and answers to our writes to the cache."""

import time
from collections import OrderedDict
from functools import partial

from podcourier.cloud.forward.cache.site_cache import SiteCache
from podcourier.cloud.forward.kube.reflector import Reflector
from podcourier.cloud.forward.plan import names
from podcourier.cloud.forward.plan.sites import Site
from podcourier.cloud.forward.plan.summaries import ApiLease, ApiNode, ApiPod
from podcourier_schemas.kubernetes import Json

# Wait this long before undoing another client's change. It limits the write rate if that client undoes ours.
_DRIFT_PAUSE_S = 0.5
_DELETIONS_REMEMBERED = 10_000


def _is_newer(item: Json, cached: ApiPod | ApiNode | ApiLease | None, listed: bool = False) -> bool:
    """A watch can lag behind the answers to our writes. A list is always trusted: a restore lowers versions."""
    if cached is None:
        return True
    version = int(item["metadata"]["resourceVersion"])
    return version != cached.version if listed else version > cached.version


class ClusterView:
    def __init__(self, cache: SiteCache) -> None:
        self._cache = cache
        self._just_deleted: OrderedDict[str, None] = OrderedDict()
        labelled, bound = {"labelSelector": names.EDGE_SELECTOR}, {"fieldSelector": "spec.nodeName!="}
        reflector = partial(Reflector, on_error=cache.problems.request_failed)
        self.nodes = reflector(names.NODES, labelled, self._on_node, self._on_node_delete, self._prune_nodes)
        self.leases = reflector(names.LEASES, {}, self._on_lease, self._on_lease_delete, self._prune_leases)
        # No selector can say "bound to a labelled Node", and a real pod has no label of ours.
        self.pods = reflector(names.PODS, bound, self._on_pod, self._on_pod_delete, self._prune_pods)

    def wrote_pod(self, site: Site, full_name: str, answer: Json | None) -> None:
        """An `answer` of None means that the pod is gone."""
        if answer is None or self._should_cache(answer, site.api_pods.get(full_name)):
            self._put_pod(site, full_name, answer)

    def wrote_node(self, site: Site, answer: Json | None) -> None:
        if answer is None or self._should_cache(answer, site.node):
            self._put_node(site, answer)

    def wrote_lease(self, site: Site, answer: Json) -> None:
        if self._should_cache(answer, site.lease):
            self._put_lease(site, answer)

    def _should_cache(self, answer: Json, cached: ApiPod | ApiNode | ApiLease | None) -> bool:
        """A watch can report an object's deletion before the answer to our write of it arrives."""
        return answer["metadata"]["uid"] not in self._just_deleted and _is_newer(answer, cached)

    def _note_deletion(self, uid: str) -> None:
        self._just_deleted[uid] = None
        if len(self._just_deleted) > _DELETIONS_REMEMBERED:
            self._just_deleted.popitem(last=False)

    def _note_presence(self, item: Json) -> None:
        """A list lacks what is created while it is read, and a watch reports a lost label as a deletion."""
        self._just_deleted.pop(item["metadata"]["uid"], None)

    def _put_pod(self, site: Site, full_name: str, item: Json | None) -> None:
        before = site.api_pods.pop(full_name, None)
        observed = None if item is None else ApiPod.of(item, before)
        if observed is not None:
            site.api_pods[full_name] = observed
        old_uid, new_uid = (pod.site_uid if pod and not pod.is_mirror else None for pod in (before, observed))
        if old_uid == new_uid:
            return
        if old_uid is not None and site.real.get(old_uid) == full_name:
            del site.real[old_uid]
        if new_uid is not None:
            site.real[new_uid] = full_name
        # A real pod came or went, so a mirror may have to be deleted or created.
        for pod in (site.pods.get(old_uid or ""), site.pods.get(new_uid or ""), site.mirrored.get(full_name)):
            if pod is not None:
                pod.is_forwarded = False
                self._cache.queue_pods(site, [pod])
                self._queue_drifted(site, pod.mirror)

    def _queue_drifted(self, site: Site, full_name: str) -> None:
        if (site.node or site.forgotten) and self._cache.pods_synced.is_set():
            self._cache.pod_queue.add_after((site.name, full_name), _DRIFT_PAUSE_S)

    def _on_pod(self, item: Json, listed: bool) -> None:
        self._note_presence(item)
        site, full_name = self._cache.site(item["spec"]["nodeName"]), names.full_name(item)
        cached, uid = site.api_pods.get(full_name), item["metadata"]["uid"]
        if _is_newer(item, cached, listed):
            self._put_pod(site, full_name, item)
            self._queue_drifted(site, full_name)
        elif cached and cached.is_mirror and cached.uid == uid and cached.note_spec(item["spec"]):
            # The newer answer to a status patch had no spec, so only this event shows the edit.
            self._queue_drifted(site, full_name)

    def _on_pod_delete(self, item: Json) -> None:
        self._note_deletion(item["metadata"]["uid"])
        site, full_name = self._cache.site(item["spec"]["nodeName"]), names.full_name(item)
        if (cached := site.api_pods.get(full_name)) and cached.uid == item["metadata"]["uid"]:
            self._put_pod(site, full_name, None)
            self._queue_drifted(site, full_name)

    def _prune_pods(self, uids: set[str]) -> None:
        for site in self._cache.sites.values():
            for full_name in [name for name, pod in site.api_pods.items() if pod.uid not in uids]:
                self._note_deletion(site.api_pods[full_name].uid)
                self._put_pod(site, full_name, None)

    def _put_node(self, site: Site, item: Json | None) -> None:
        with self._cache.changing(site):
            if site.node is None:
                site.lease_changed_at = time.monotonic()  # Count a kubelet's missed renewals from here.
            elif item is None:
                site.node_missing_since = time.time()
            site.node = None if item is None else ApiNode.of(item, site.node)
            site.node_error = None

    def _on_node(self, item: Json, listed: bool) -> None:
        self._note_presence(item)
        site = self._cache.site(item["metadata"]["name"])
        if _is_newer(item, site.node, listed):
            self._put_node(site, item)
            self._cache.node_queue.add_after((site.name, "Node"), _DRIFT_PAUSE_S)

    def _on_node_delete(self, item: Json) -> None:
        self._note_deletion(item["metadata"]["uid"])
        site = self._cache.site(item["metadata"]["name"])
        if site.node and site.node.uid == item["metadata"]["uid"]:
            self._put_node(site, None)

    def _prune_nodes(self, uids: set[str]) -> None:
        for site in self._cache.sites.values():
            if site.node and site.node.uid not in uids:
                self._note_deletion(site.node.uid)
                self._put_node(site, None)

    def _put_lease(self, site: Site, item: Json | None) -> None:
        with self._cache.changing(site):
            before = site.lease
            site.lease = None if item is None else ApiLease.of(item, before, time.monotonic())
            if not (before and site.lease and before.renew_time == site.lease.renew_time):
                site.lease_changed_at = time.monotonic()

    def _on_lease(self, item: Json, listed: bool) -> None:
        self._note_presence(item)
        site = self._cache.site(item["metadata"]["name"])
        if _is_newer(item, site.lease, listed):
            self._put_lease(site, item)
            if site.node and site.lease and not site.lease.renewed_by_us:
                self._cache.lease_queue.add_after((site.name, "Lease"), _DRIFT_PAUSE_S)

    def _on_lease_delete(self, item: Json) -> None:
        self._note_deletion(item["metadata"]["uid"])
        site = self._cache.site(item["metadata"]["name"])
        if site.lease and site.lease.uid == item["metadata"]["uid"]:
            self._put_lease(site, None)
            self._cache.lease_queue.add_after((site.name, "Lease"), _DRIFT_PAUSE_S)

    def _prune_leases(self, uids: set[str]) -> None:
        for site in self._cache.sites.values():
            site.lease_changed_at = time.monotonic()  # No kubelet could renew while the server was down.
            if site.lease and site.lease.uid not in uids:
                self._note_deletion(site.lease.uid)
                self._put_lease(site, None)
