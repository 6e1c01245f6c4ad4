"""Binds a pod with its devices, so that no fault or rival can book one past its budget.

The node is read, and no Binding under its last lock can land any more. The pod is then written, and
the ledger catches up with that write, so it holds every earlier Binding. The lock is taken at the
node version first read, so nobody has bound in between. The Binding names the pod version written,
so whoever takes the lock over can void it by writing to the pod. A quota spans nodes, so under one
the namespace's other Bindings that may be under way, and are not counted, are voided too.
"""

import asyncio
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec.structs import replace

from webhook.filter.options import Options
from webhook.kube.api import ApiError, resource_path
from webhook.kube.mirror import Mirror
from webhook.kube.pods import get_pod, node_label, patch_pod, touch_pod
from webhook.model.booking import Booking
from webhook.model.demand import Applicant
from webhook.model.device import NodeInfo
from webhook.model.errors import InputError
from webhook.model.group import alone
from webhook.model.holding import Holding
from webhook.scheduler.lock import NodeLocks
from webhook.wire import keys
from webhook.wire.allocation import binding_annotations
from webhook.wire.bookings import read_booking
from webhook.wire.demands import read_applicant
from webhook.wire.extender import BindRequest
from webhook.wire.inventory import read_node
from webhook.wire.objects import Node, Pod

# Together they stay inside the 30 s that kube-scheduler waits.
BIND_SECONDS = 20
_UNDO_SECONDS = 5
RESERVATION_SECONDS = 30

_BINDING_SECONDS = 5
_RIVAL_GRACE_SECONDS = 2
_RELEASE_SECONDS = 0.2
_PLUGIN_RELEASE_SECONDS = 3
_POLL_SECONDS = 1
_STALLED_SECONDS = 10
_SHUNNED_SECONDS = 15


class BindError(Exception):
    """Why a pod was not bound. Tenants read it, so it names no other pod."""


class _Line:
    """The binds for one node, which go one at a time."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        # Of those that wait, with the latest that each may be.
        self.deadlines: dict[asyncio.Timeout, float] = {}


class Binder:
    def __init__(self, mirror: Mirror, locks: NodeLocks) -> None:
        self._mirror = mirror
        self._locks = locks
        self._lines: WeakValueDictionary[str, _Line] = WeakValueDictionary()
        self._timed_out: dict[str, float] = {}  # When, by node.

    def stalled_nodes(self) -> frozenset[str]:
        """Those where a bind would most likely wait in vain."""
        now = self._mirror.now()
        self._timed_out = {node: at for node, at in self._timed_out.items() if at > now - _SHUNNED_SECONDS}
        unserved = (
            pod.node
            for pod in self._mirror.ledger.unserved.values()
            if pod.handover and _STALLED_SECONDS < now - pod.handover.since < self._locks.timeout
        )
        return frozenset((*self._timed_out, *unserved))

    async def bind(self, request: BindRequest, patience: float = BIND_SECONDS) -> Holding | None:
        """Returns what this call granted. It waits past BIND_SECONDS only while its line moves."""
        bookings, clock = self._mirror.ledger.bookings, asyncio.get_running_loop().time
        if reserved := bookings.get(request.uid):
            bookings.put(
                request.uid, replace(reserved, until=self._mirror.now() + patience + 2 * _UNDO_SECONDS)
            )
        attempt = _Attempt(self._mirror, self._locks, request)
        line, latest = self._lines.setdefault(request.node, _Line()), clock() + patience
        try:
            async with asyncio.timeout(BIND_SECONDS) as waiting:
                if not (reserved and reserved.holding.grants) and await attempt.bind_if_plain():
                    return None
                line.deadlines[waiting] = latest
                try:
                    await line.turn.acquire()
                finally:
                    del line.deadlines[waiting]
            try:
                granted = await attempt.run(min(waiting.when() or latest, latest))
            finally:
                line.turn.release()
            for other, its_latest in line.deadlines.items():
                if not other.expired():
                    other.reschedule(min(clock() + BIND_SECONDS, its_latest))
            return granted
        except TimeoutError:
            self._timed_out[request.node] = self._mirror.now()
            raise BindError(f"timed out on {request.node}: {attempt.waiting_for}") from None
        except (ApiError, InputError) as error:
            raise BindError(str(error)) from None
        finally:
            if (own := bookings.get(request.uid)) and own.purpose == "binding":
                bookings.put(request.uid, None)


class _Attempt:
    def __init__(self, mirror: Mirror, locks: NodeLocks, request: BindRequest) -> None:
        self._mirror, self._ledger, self._api = mirror, mirror.ledger, mirror.api
        self._locks = locks
        self._request = request
        self._pod = (request.namespace, request.name)
        self._touched = self._may_hold_lock = False
        self._granted: Holding | None = None
        self.waiting_for = "earlier pods are still being bound there"

    async def bind_if_plain(self) -> bool:
        """kube-scheduler also sends pods that ask for 0 devices. They need no lock."""
        pod = self._same_pod(await get_pod(self._api, *self._pod))
        if pod.spec.node_name:
            return self._is_bound_here(pod)
        applicant = read_applicant(pod, self._ledger.settings)
        if applicant and applicant.demand.chips:
            return False
        self._check_plan(pod)
        await self._post_binding(pod, {})
        if applicant:
            self._ledger.assume_bound(pod.uid, pod.version, self._mirror.now())
        return True

    async def run(self, deadline: float) -> Holding | None:
        try:
            async with asyncio.timeout_at(deadline):
                while not await self._try_once():
                    pass
        except (TimeoutError, ApiError, InputError, BindError):
            if not await self._undo():
                raise
        return self._granted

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
        applicant = read_applicant(pod, self._ledger.settings)
        if applicant is None or not applicant.demand.chips:
            await self._post_binding(pod, {})
            return True
        self._check_plan(pod)
        await self._mirror.catch_up(pod.version, request.node, request.namespace)
        if self._plugin_is_busy():
            return False
        if sum(len(wanted.asks) for wanted in applicant.demand.chips) > 1:
            await self._hide_served_pods()
        self._may_hold_lock = True
        locked = await self._locks.take(node, *self._pod)
        return locked is not None and await self._grant(pod, applicant, locked)

    async def _grant(self, pod: Pod, applicant: Applicant, node: Node) -> bool:
        ledger, catalogue = self._ledger, self._ledger.settings.catalogue
        if ledger.quotas.limits(pod.namespace):
            await self._void_uncounted_bindings()
        info = read_node(node, catalogue, ledger.nodes.get(node.name))
        self._granted = holding = self._fit(info, applicant)
        now = self._mirror.now()
        ledger.bookings.put(holding.uid, Booking(holding, "binding", now + RESERVATION_SECONDS))
        try:
            await self._post_binding(pod, binding_annotations(holding, info, catalogue, now))
        except ApiError as error:
            if error.status != 409:
                raise
            self.waiting_for = f"the pod keeps changing: {error}"
            await asyncio.sleep(_RELEASE_SECONDS)
            return False
        ledger.assume_bound(applicant.uid, pod.version, now)
        return True

    async def _void_uncounted_bindings(self) -> None:
        ledger, done = self._ledger, {self._request.uid}
        while rivals := [
            ledger.waiting[uid]
            for uid in ledger.being_bound - done
            if ledger.waiting[uid].namespace == self._request.namespace and not ledger.bookings.get(uid)
        ]:
            for rival in rivals:
                if written := await touch_pod(self._api, rival.namespace, rival.name, rival.uid):
                    self._mirror.adopt(written)
                done.add(rival.uid)

    def _fit(self, info: NodeInfo, applicant: Applicant) -> Holding:
        group = alone(applicant, {info.name}, vouched=True)
        simulation = self._mirror.simulation().as_seen_by(group)
        # Room that was kept since the filter is kept from later pods, not from this one.
        if self._ledger.bookings.get(applicant.uid):
            for holding in self._ledger.holdings(info.name).values():
                if (kept := self._ledger.bookings.kept.get(holding.uid)) and kept.purpose == "turn":
                    simulation.remove(holding)
        simulation.with_node(info)
        options = Options(simulation, group.members[0])
        if why := options.refusal(info.name):
            raise BindError(f"no longer fits on {info.name}: {why.text}")
        return options.holding_on(info.name)

    async def _post_binding(self, pod: Pod, annotations: dict[str, str]) -> None:
        metadata = {"name": pod.name, "uid": pod.uid, "annotations": annotations}
        if annotations:
            metadata["resourceVersion"] = pod.meta.resource_version or ""
        target = {"apiVersion": "v1", "kind": "Node", "name": self._request.node}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
        await self._api.request(
            "POST", resource_path("pods", *self._pod) + "/binding", binding, None, _BINDING_SECONDS
        )

    def _plugin_is_busy(self) -> bool:
        node, overdue = self._request.node, self._mirror.now() - self._locks.timeout
        return any(on == node and seen > overdue for on, seen in self._ledger.strays.values()) or any(
            holding.handover and not holding.handover.served and holding.handover.since > overdue
            for holding in self._ledger.holdings(node).values()
            if holding.uid != self._request.uid
        )

    async def _wait_for_plugin(self) -> None:
        """The Ascend plugin lets the lock go after a pod's first container, so the rows are what counts."""
        node = self._request.node
        if self._plugin_is_busy():
            self.waiting_for = "its device plugin has not yet served the previous pod"
        while not await self._mirror.until(lambda: not self._plugin_is_busy(), _POLL_SECONDS):
            if self._mirror.pods_lag >= _POLL_SECONDS / 2:
                await self._mirror.reread_node(node)
        # A live plugin is about to remove the lock, and would remove ours if that had replaced it.
        await self._mirror.until(lambda: not self._is_locked_for_another(), _PLUGIN_RELEASE_SECONDS)

    def _is_locked_for_another(self) -> bool:
        lock = self._ledger.locks.get(self._request.node)
        return lock is not None and (lock.namespace, lock.pod) != self._pod

    async def _hide_served_pods(self) -> None:
        """With the lock gone, the plugin gives a second container to any Pending pod that has a bind time."""
        for holding in list(self._ledger.holdings(self._request.node).values()):
            if holding.handover:
                patch = {"annotations": {keys.BIND_TIME: None}}
                await patch_pod(self._api, holding.namespace, holding.name, holding.uid, patch)

    async def _undo(self) -> bool:
        """Leaves nothing behind. True if the Binding turns out to have landed."""
        if not self._touched:
            return False
        request = self._request
        with suppress(TimeoutError, ApiError):  # Whatever is left, the caretaker clears.
            async with asyncio.timeout(_UNDO_SECONDS):
                pod = await touch_pod(self._api, *self._pod, request.uid)
                if pod and pod.spec.node_name == request.node:
                    self._mirror.adopt(pod)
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
        """A leader that took over may have planned the gang anew."""
        plan = read_booking(pod, keys.PLAN, self._ledger.settings)
        if plan and plan.purpose == "binding" and plan.holding.node != self._request.node:
            raise BindError(f"its gang is now planned with it on {plan.holding.node}")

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
