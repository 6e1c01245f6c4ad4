"""Binds a pod with its devices, so that no fault or rival can book one past its budget.

The node is read, and no Binding under its last lock can land any more. The pod is then written, and
the cache catches up with that write, so it holds every earlier Binding. The lock is taken at the
node version first read, so nobody has bound in between. The Binding names the pod version written,
so whoever takes the lock over can void it by writing to the pod. A quota spans nodes, so under one
the namespace's other Bindings that may be under way, and are not counted, are voided too.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from webhook.filter.one_node import options_on
from webhook.kube.api import ApiError, resource_path
from webhook.kube.informers import Informers
from webhook.kube.pods import get_pod, node_label, patch_pod, touch_pod
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.errors import InputError
from webhook.model.node import NodeInfo
from webhook.model.reservation import Purpose
from webhook.scheduler.lock import NodeLocks
from webhook.scheduler.reservations import Reservations
from webhook.wire import keys
from webhook.wire.allocation import binding_annotations
from webhook.wire.demands import read_pending_pod
from webhook.wire.extender import BindRequest
from webhook.wire.inventory import read_node
from webhook.wire.objects import Node, Pod
from webhook.wire.reservations import read_reservation

# Together they stay inside the 30 s that kube-scheduler waits.
BIND_SECONDS = 20
_UNDO_SECONDS = 5
RESERVATION_SECONDS = 30

BINDING_SECONDS = 5
_RIVAL_GRACE_SECONDS = 2
_RELEASE_SECONDS = 0.2
_PLUGIN_RELEASE_SECONDS = 3
_POLL_SECONDS = 1
_STALLED_SECONDS = 10
_SHUNNED_SECONDS = 15


# Has a pod's Binding stored with these annotations, at the version that the pod has here, or raises.
StoreBinding = Callable[[Pod, dict[str, str]], Awaitable[None]]


class BindError(Exception):
    """Why a pod was not bound. Tenants read it, so it names no other pod."""


class PassingBindError(BindError):
    """The API server failed, so the same bind may work a moment later."""


async def void_uncounted_bindings(
    informers: Informers, is_rival: Callable[[PendingPod, str | None], bool]
) -> None:
    """Voids the Bindings under way that have no reservation here. `is_rival` picks them by pod and node."""
    cache, done = informers.cache, set[str]()
    while rivals := [
        cache.waiting[uid]
        for uid, node in cache.being_bound.items()
        if uid not in done and not cache.reservations.get(uid) and is_rival(cache.waiting[uid], node)
    ]:
        for rival in rivals:
            if written := await touch_pod(informers.api, rival.namespace, rival.name, rival.uid):
                informers.adopt(written)
            done.add(rival.uid)


class _NodeQueue:
    """The binds for one node, which go one at a time."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        # Of those that wait, with the latest that each may be.
        self.deadlines: dict[asyncio.Timeout, float] = {}


class Binder:
    def __init__(self, informers: Informers, locks: NodeLocks, reservations: Reservations) -> None:
        self._informers = informers
        self._locks, self._reservations = locks, reservations
        self._lines: WeakValueDictionary[str, _NodeQueue] = WeakValueDictionary()
        self._timed_out: dict[str, float] = {}  # When, by node.

    def stalled_nodes(self) -> frozenset[str]:
        """The nodes where a bind would most likely wait in vain."""
        now = self._informers.now()
        self._timed_out = {node: at for node, at in self._timed_out.items() if at > now - _SHUNNED_SECONDS}
        unserved = (
            pod.node
            for pod in self._informers.cache.unserved.values()
            if pod.plugin_status and _STALLED_SECONDS < now - pod.plugin_status.since < self._locks.timeout
        )
        return frozenset((*self._timed_out, *unserved))

    async def bind(
        self, request: BindRequest, patience: float = BIND_SECONDS, store: StoreBinding | None = None
    ) -> Allocation | None:
        """Binds a pod and returns what it got. It waits past BIND_SECONDS only while its queue moves.

        With `store`, the pod has devices, and its Binding is one that another scheduler has posted.
        """
        clock, reserved = asyncio.get_running_loop().time, self._reservations.binding_of(request.uid)
        if reserved:
            self._reservations.for_binding(reserved, self._informers.now() + patience + 2 * _UNDO_SECONDS)
        attempt = _Attempt(self._informers, self._locks, self._reservations, request, store)
        line, latest = self._lines.setdefault(request.node, _NodeQueue()), clock() + patience
        try:
            async with asyncio.timeout(BIND_SECONDS) as waiting:
                if not (store or (reserved and reserved.shares)) and await attempt.bind_if_plain():
                    return None
                line.deadlines[waiting] = latest
                try:
                    await line.lock.acquire()
                finally:
                    del line.deadlines[waiting]
            try:
                allocated = await attempt.run(min(waiting.when() or latest, latest))
            finally:
                line.lock.release()
            for other, its_latest in line.deadlines.items():
                if not other.expired():
                    other.reschedule(min(clock() + BIND_SECONDS, its_latest))
            return allocated
        except TimeoutError:
            self._timed_out[request.node] = self._informers.now()
            raise BindError(f"timed out on {request.node}: {attempt.waiting_for}") from None
        except (ApiError, InputError) as error:
            is_passing = isinstance(error, ApiError) and not 400 <= error.status < 500
            raise (PassingBindError if is_passing else BindError)(str(error)) from None
        finally:
            self._reservations.release([request.uid], Purpose.BINDING)


class _Attempt:
    def __init__(
        self,
        informers: Informers,
        locks: NodeLocks,
        reservations: Reservations,
        request: BindRequest,
        store: StoreBinding | None,
    ) -> None:
        self._informers, self._cache, self._api = informers, informers.cache, informers.api
        self._locks, self._reservations = locks, reservations
        self._request = request
        self._store = store or self._post_binding
        self._pod = (request.namespace, request.name)
        self._touched = self._may_hold_lock = False
        self._allocated: Allocation | None = None
        self.waiting_for = "earlier pods are still being bound there"

    async def bind_if_plain(self) -> bool:
        """Binds a pod that asks for no device, which needs no lock. Returns False for any other."""
        pod = self._same_pod(await get_pod(self._api, *self._pod))
        if pod.spec.node_name:
            return self._is_bound_here(pod)
        pending = read_pending_pod(pod, self._cache.settings)
        if pending and pending.demand.chips:
            return False
        self._check_plan(pod)
        await self._post_binding(pod, {})
        if pending:
            self._cache.assume_bound(pod.uid, pod.version, self._informers.now())
        return True

    async def run(self, deadline: float) -> Allocation | None:
        try:
            async with asyncio.timeout_at(deadline):
                while not await self._try_once():
                    pass
        except (TimeoutError, ApiError, InputError, BindError):
            if not await self._undo():
                raise
        return self._allocated

    async def _try_once(self) -> bool:
        request = self._request
        await self._wait_for_plugin()
        self.waiting_for = "the API server is slow to answer"
        seen = None if self._touched else self._locks.last_seen_unlocked(request.node)
        node = seen or await self._locks.read(request.node)
        if not await self._locks.is_spent(node, _RIVAL_GRACE_SECONDS, self._pod):
            self.waiting_for = f"another pod holds its {keys.NODE_LOCK}"
            await asyncio.sleep(_RELEASE_SECONDS)
            return False
        self._touched = True
        pod = self._same_pod(await touch_pod(self._api, *self._pod, request.uid, request.node))
        if pod.spec.node_name:
            return self._is_bound_here(pod)
        pending = read_pending_pod(pod, self._cache.settings)
        if pending is None or not pending.demand.chips:
            await self._store(pod, {})
            return True
        self._check_plan(pod)
        await self._informers.catch_up(pod.version, request.node, request.namespace)
        if self._plugin_is_busy():
            return False
        if sum(len(wanted.asks) for wanted in pending.demand.chips) > 1:
            await self._hide_served_pods()
        self._may_hold_lock = True
        locked = await self._locks.take(node, *self._pod)
        return locked is not None and await self._allocate(pod, pending, locked)

    async def _allocate(self, pod: Pod, pending: PendingPod, node: Node) -> bool:
        cache, catalogue = self._cache, self._cache.settings.catalogue
        if cache.quotas.limits(pod.namespace):
            await void_uncounted_bindings(
                self._informers, lambda rival, _: rival.namespace == pod.namespace and rival.uid != pod.uid
            )
        info = read_node(node, catalogue, cache.nodes.get(node.name))
        self._allocated = allocation = self._fit(info, pending)
        now = self._informers.now()
        self._reservations.for_binding(allocation, now + RESERVATION_SECONDS)
        try:
            await self._store(pod, binding_annotations(allocation, info, catalogue, now))
        except ApiError as error:
            if error.status != 409:
                raise
            self.waiting_for = f"the pod keeps changing: {error}"
            await asyncio.sleep(_RELEASE_SECONDS)
            return False
        cache.assume_bound(pending.uid, pod.version, now)
        return True

    def _fit(self, info: NodeInfo, pending: PendingPod) -> Allocation:
        simulation = self._informers.simulation()
        # Room that was reserved for a waiter since the filter is kept from later pods, not from this one.
        if self._reservations.binding_of(pending.uid):
            for other in self._cache.reservations.idle.values():
                if other.purpose == Purpose.WAITER and other.allocation.node == info.name:
                    simulation.remove(other.allocation)
        simulation.with_node(info)
        options = options_on(simulation, pending, info.name)
        if why := options.refusal(info.name):
            raise BindError(f"no longer fits on {info.name}: {why.text}")
        return options.allocation_on(info.name)

    async def _post_binding(self, pod: Pod, annotations: dict[str, str]) -> None:
        metadata = {"name": pod.name, "uid": pod.uid, "annotations": annotations}
        if annotations:
            metadata["resourceVersion"] = pod.meta.resource_version or ""
        target = {"apiVersion": "v1", "kind": "Node", "name": self._request.node}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
        await self._api.request(
            "POST", resource_path("pods", *self._pod) + "/binding", binding, None, BINDING_SECONDS
        )

    def _plugin_is_busy(self) -> bool:
        node, overdue = self._request.node, self._informers.now() - self._locks.timeout
        return any(on == node and seen > overdue for on, seen in self._cache.unallocated.values()) or any(
            allocation.plugin_status
            and not allocation.plugin_status.served
            and allocation.plugin_status.since > overdue
            for allocation in self._cache.allocations(node).values()
            if allocation.uid != self._request.uid
        )

    async def _wait_for_plugin(self) -> None:
        """Waits until the last pod's rows are erased, since the Ascend plugin unlocks before that."""
        node = self._request.node
        if self._plugin_is_busy():
            self.waiting_for = "its device plugin has not yet served the previous pod"
        while not await self._informers.until(lambda: not self._plugin_is_busy(), _POLL_SECONDS):
            if self._informers.pods_lag >= _POLL_SECONDS / 2:
                await self._informers.reread_node(node)
        # A live plugin is about to remove the lock, and would remove ours if that had replaced it.
        await self._informers.until(lambda: not self._is_locked_for_another(), _PLUGIN_RELEASE_SECONDS)

    def _is_locked_for_another(self) -> bool:
        lock = self._cache.locks.get(self._request.node)
        return lock is not None and (lock.namespace, lock.pod) != self._pod

    async def _hide_served_pods(self) -> None:
        """Takes the bind time off served pods, or the plugin could give their rows to a second container."""
        for allocation in list(self._cache.allocations(self._request.node).values()):
            if allocation.plugin_status:
                patch = {"annotations": {keys.BIND_TIME: None}}
                await patch_pod(self._api, allocation.namespace, allocation.name, allocation.uid, patch)

    async def _undo(self) -> bool:
        """Voids a failed attempt and frees its lock. Returns True if the Binding turns out to have landed."""
        if not self._touched:
            return False
        request = self._request
        with suppress(TimeoutError, ApiError):  # Whatever is left, the node controller clears.
            async with asyncio.timeout(_UNDO_SECONDS):
                pod = await touch_pod(self._api, *self._pod, request.uid)
                if pod and pod.spec.node_name == request.node:
                    self._informers.adopt(pod)
                    return True
                if self._may_hold_lock:
                    await self._locks.clear_if_spent(request.node, 0, self._pod)
                if pod and keys.ASSIGNED_NODE in pod.labels:
                    await self._correct_label(pod)
        return False

    async def _correct_label(self, pod: Pod) -> None:
        node = node_label(pod.spec.node_name)
        patch = {"resourceVersion": pod.meta.resource_version, "labels": {keys.ASSIGNED_NODE: node}}
        await patch_pod(self._api, *self._pod, pod.uid, patch)

    def _check_plan(self, pod: Pod) -> None:
        """Raises if a leader that took over has planned the pod for another node."""
        plan = read_reservation(pod, keys.PLAN, self._cache.settings)
        if plan and plan.purpose == Purpose.BINDING and plan.allocation.node != self._request.node:
            raise BindError(f"its gang is now planned with it on {plan.allocation.node}")

    def _same_pod(self, pod: Pod | None) -> Pod:
        if pod is None or pod.uid != self._request.uid:
            raise BindError("the pod with that UID no longer exists")
        if pod.meta.deletion_timestamp:
            raise BindError("the pod is being deleted")
        return pod

    def _is_bound_here(self, pod: Pod) -> bool:
        if pod.spec.node_name != self._request.node:
            raise BindError(f"the pod is already bound to {pod.spec.node_name}")
        return True
