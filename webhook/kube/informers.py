"""Keeps a cache in step with the cluster. News flows one way: whoever wants it reads the cache."""

import asyncio
import gc
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from webhook.filter.assign import SearchBudget
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.kube.api import Api, Query, resource_path
from webhook.kube.watch import Sink, Watch, pages, sink_of
from webhook.model.policy import Settings
from webhook.state.cache import ClusterCache
from webhook.state.store import Store
from webhook.wire import keys
from webhook.wire.kueue import API_VERSION, QUEUE_KINDS, Workload
from webhook.wire.objects import (
    NATIVE_POD_GROUP,
    DeviceClass,
    LimitRange,
    Node,
    Pod,
    PodGroup,
    ResourceQuota,
    VolumeClaim,
)
from webhook.wire.volumes import PersistentVolume, StorageClass

Clock = Callable[[], float]  # Unix seconds.

POD_GROUPS, NATIVE_POD_GROUPS = "apis/scheduling.x-k8s.io/v1alpha1", "apis/scheduling.k8s.io/v1alpha2"
KUEUE = f"apis/{API_VERSION}"
DEVICE_CLASSES = "deviceclasses", DeviceClass, "apis/resource.k8s.io/v1"
VOLUME_KINDS: tuple[tuple[str, type[Any], str], ...] = (
    ("persistentvolumeclaims", VolumeClaim, "api/v1"),
    ("persistentvolumes", PersistentVolume, "api/v1"),
    ("storageclasses", StorageClass, "apis/storage.k8s.io/v1"),
)
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
SUCCEEDED_MEMBERS = {"fieldSelector": "status.phase=Succeeded", "labelSelector": keys.PLANNED_AT}

# How long a healthy watch may take to echo a write before the API server is asked directly.
_ECHO_SECONDS = 0.5
_TICK_SECONDS = 0.5
_OBJECTS_A_COLLECTION = 20_000  # More than a page of a list holds, and those are freed without one.
_USUAL_COLLECTIONS = gc.get_threshold()

log = logging.getLogger(__name__)


class Informers:
    """The watches that fill one cache. Another catalogue needs new ones, to read every object again."""

    def __init__(self, api: Api, settings: Settings, clock: Clock, for_scheduler: bool = False) -> None:
        self.api = api
        self.now = clock
        self.cache = cache = ClusterCache(settings)
        self.rankings = Rankings(cache)
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}
        nodes = Sink(
            Node, lambda node: node.name, cache.observe_node, cache.forget_node, lambda _: cache.nodes
        )
        pods = Sink(Pod, lambda pod: pod.uid, cache.observe_pod, cache.forget_pod, self._pods_up_to)
        quotas = Sink(
            ResourceQuota,
            lambda quota: (quota.namespace, quota.name),
            cache.quotas.observe,
            lambda key: cache.quotas.forget(*key),
            lambda _: cache.quotas.names(),
        )
        self._pods = Watch(api, "pods", pods, self._progressed, query={"fieldSelector": UNFINISHED})
        gangs = cache.gangs
        self._pod_groups = [self._watch_pod_groups(group) for group in (POD_GROUPS, NATIVE_POD_GROUPS)]
        self.watches = (
            Watch(api, "nodes", nodes, self._progressed),
            self._pods,
            Watch(api, "resourcequotas", quotas, self._progressed),
            self._pod_groups[0],
        )
        # The watch of pods cannot tell a member that has done its work from one that was lost.
        successes = Sink(
            Pod, lambda pod: pod.uid, cache.observe_success, gangs.forget_success, lambda _: gangs.successes
        )
        self._successes = Watch(api, "pods", successes, self._progressed, query=SUCCEEDED_MEMBERS)
        stored: list[tuple[Store[Any], tuple[str, type[Any], str]]] = [(cache.device_classes, DEVICE_CLASSES)]
        stored += zip(cache.volumes.stores, VOLUME_KINDS, strict=True) if for_scheduler else ()
        if settings.kueue:
            stored += [(cache.queues.stores[kind], (*QUEUE_KINDS[kind], KUEUE)) for kind in QUEUE_KINDS]
        if settings.kueue and for_scheduler:
            stored.append((cache.limit_ranges, ("limitranges", LimitRange, "api/v1")))
        self._stores = [
            (store, Watch(api, plural, sink_of(kind, store), self._progressed, group, optional=True))
            for store, (plural, kind, group) in stored
        ]
        self._all: list[Watch[Any]] = [*self.watches, self._successes, self._pod_groups[1]]
        self._all += [watch for _, watch in self._stores]
        if settings.kueue:
            queued = cache.workloads
            sink = Sink(
                Workload, lambda each: each.key, queued.observe, queued.forget, lambda _: queued.items
            )
            self._all.append(Watch(api, "workloads", sink, self._progressed, KUEUE, optional=True))

    def _watch_pod_groups(self, api_group: str) -> Watch[PodGroup]:
        gangs, is_native = self.cache.gangs, api_group == NATIVE_POD_GROUPS
        sink = Sink(
            PodGroup,
            lambda group: group.key,
            lambda group: gangs.observe_pod_group(group.key, group.size),
            lambda key: gangs.observe_pod_group(key, None),
            lambda _: [key for key in gangs.pod_groups if key[1].startswith(NATIVE_POD_GROUP) == is_native],
        )
        return Watch(self.api, "podgroups", sink, self._progressed, api_group, optional=True)

    @property
    def unsynced(self) -> str | None:
        """Why the cache cannot be used yet."""
        for watch in self._all:
            if not watch.synced:
                return f"still reading the cluster's {watch.plural}" + (
                    f": {watch.problem}" if watch.problem else ""
                )
        return None

    @property
    def current(self) -> bool:
        return all(watch.current for watch in self.watches)

    @property
    def has_pod_groups(self) -> bool:
        return any(watch.served for watch in self._pod_groups)

    @property
    def pods_version(self) -> int:
        return self._pods.version

    @property
    def pods_lag(self) -> float:
        return self._pods.lag

    def simulation(self, search_budget: SearchBudget | None = None) -> Simulation:
        return Simulation(self.rankings, search_budget)

    async def run(self) -> None:
        self.cache.reservations.advance(self.now())
        gc.unfreeze()  # An earlier cache may be in there.
        gc.collect()
        gc.set_threshold(_OBJECTS_A_COLLECTION)
        async with asyncio.TaskGroup() as tasks:
            for watch in self._all:
                tasks.create_task(watch.run())
            await self.until(lambda: self.unsynced is None)
            # The collector would walk the whole cache, in the middle of a request, to free nothing.
            gc.freeze()
            # Broken connections are garbage of few objects and large buffers, so they must not wait long.
            gc.set_threshold(*_USUAL_COLLECTIONS)
            log.info("synced", extra={"nodes": len(self.cache.nodes), "device_pods": len(self.cache.bound)})
            while True:
                self.cache.reservations.advance(self.now())
                await asyncio.sleep(_TICK_SECONDS)

    async def until(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        """Waits until a watch's news makes the condition hold, or for the timeout. Says whether it holds."""
        if condition():
            return True
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = condition
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(waiter, timeout)
        finally:
            del self._waiters[waiter]
        return condition()

    async def catch_up(self, version: int, node: str, namespace: str) -> None:
        """Returns once the cache has every write up to that pod version that bears on a bind."""
        if await self.until(lambda: self._pods.version >= version, _ECHO_SECONDS):
            return
        await self.reread_node(node, version)
        if self.cache.quotas.limits(namespace):
            await self._reread(resource_path("pods", namespace), UNFINISHED, version)

    async def reread_node(self, node: str, version: int | None = None) -> None:
        """Asks the API server for a node's pods, in case the watch is behind."""
        cache, selector = self.cache, f"spec.nodeName={node},{UNFINISHED}"
        listed = await self._reread(resource_path("pods"), selector, version or self._pods.version)
        if listed is not None:
            present, at = listed
            for uid, allocation in list(cache.allocations(node).items()):
                if allocation.bound and uid not in present and cache.pod_versions.get(uid, 0) <= at:
                    cache.forget_pod(uid)
        self._progressed()

    async def _reread(self, path: str, selector: str, version: int) -> tuple[set[str], int] | None:
        query: Query = {
            "fieldSelector": selector,
            "resourceVersion": version,
            "resourceVersionMatch": "NotOlderThan",
        }
        present: set[str] = set()
        async for page in pages(self.api, path, Pod, query):
            # Once the watch is past this list, the list could only bring back pods that are gone.
            if page.version <= self._pods.version:
                return None
            for pod in page.items or ():
                self.cache.observe_pod(pod)
                present.add(pod.uid)
        return present, page.version

    def adopt(self, pod: Pod) -> None:
        """Takes in a state of a pod that came another way, ahead of the watch."""
        if pod.version > self._pods.version:
            self.cache.observe_pod(pod)

    def _pods_up_to(self, version: int) -> list[str]:
        return [uid for uid, seen in self.cache.pod_versions.items() if seen <= version]

    def _progressed(self) -> None:
        for store, watch in self._stores:
            store.is_known = watch.served
        for waiter, condition in self._waiters.items():
            if not waiter.done() and condition():
                waiter.set_result(None)
