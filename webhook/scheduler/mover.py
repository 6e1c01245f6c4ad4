"""Carries a plan for room out: reserves it for the waiting pod, and evicts the others one at a time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from webhook.admission.verdict import Batch
from webhook.filter.simulation import command_simulation
from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.collect import take_snapshot
from webhook.kube.pods import get_pod
from webhook.kube.watch import list_all
from webhook.model.allocation import Allocation
from webhook.model.node import NodeInfo
from webhook.model.policy import Settings
from webhook.model.reservation import Purpose, Reservation
from webhook.planning.moves import Layout
from webhook.report.plan import plan_room
from webhook.scheduler.eviction import evict
from webhook.scheduler.records import record_move
from webhook.wire import keys
from webhook.wire.objects import Pod

T = TypeVar("T")

# The room is reserved this long at a time, so that it comes free by itself if this process is killed.
_RESERVATION_SECONDS = 60
_PATIENCE_SECONDS = 120  # For a pod to be bound, beyond the grace period of those in its way.
_POLL_SECONDS = 0.5


class Stopped(Exception):
    """Why the plan was not carried through."""


class Mover:
    def __init__(
        self, api: Api, settings: Settings, pod: Pod, jobs: bool, tell: Callable[[str], None]
    ) -> None:
        self._api, self._settings = api, settings
        self._pod = pod
        self._jobs = jobs
        self._tell = tell
        self._targets: list[tuple[Allocation, NodeInfo]] = []  # Where the waiting pods will go.
        self._renew_at = 0.0

    async def run(self, confirmed: Layout) -> None:
        """Moves pods one at a time until the waiting pod is bound, and none but those confirmed."""
        left, total = {move.old.uid for move in confirmed.moves}, len(confirmed.moves)
        try:
            while (layout := await self._plan_again(left)) and layout.moves:
                mover = layout.moves[0].old
                left.remove(mover.uid)
                self._tell(f"[{total - len(left)}/{total}] evicting {mover.label} from {mover.node}")
                await self._move(mover)
            self._tell(f"waiting for {self._pod.namespace}/{self._pod.name} to be bound")
            node = await self._until(
                self._node_of_waiter, _PATIENCE_SECONDS, "it has room, but was not bound"
            )
            self._tell(f"{self._pod.namespace}/{self._pod.name} is bound to {node}")
        except ApiError as error:
            fix = "; only a trusted account may reserve room" if keys.PLAN in str(error) else ""
            raise Stopped(f"{error}{fix}") from None
        finally:
            with suppress(ApiError):  # What is left runs out by itself.
                await self._reserve(erase=True)

    async def _plan_again(self, left: set[str]) -> Layout | None:
        """Plans on the cluster as it is now and reserves the room. Returns None once the pod is bound."""
        snapshot = await take_snapshot(self._api, self._settings)
        pod = next((pod for pod in snapshot.pods if pod.uid == self._pod.uid), None)
        if pod is None or pod.meta.deletion_timestamp:
            raise Stopped("the waiting pod is gone")
        if pod.spec.node_name:
            return None
        simulation = command_simulation(snapshot.cache(self._settings))
        plan, layout = plan_room(snapshot, simulation, [Batch(pod, 1)], self._jobs, left, stepwise=True)
        if not plan.feasible:
            causes = "".join(f"; {each.pod}: {each.why}" for each in plan.obstacles)
            raise Stopped(f"the cluster has changed, and the plan no longer works{causes}")
        self._targets = [(target, simulation.cache.nodes[target.node]) for target in layout.targets]
        await self._reserve()
        return layout

    async def _move(self, mover: Allocation) -> None:
        before = await self._siblings(mover)

        async def is_there() -> bool:
            """Checks only the pod itself, since the plan was made from the whole cluster a moment ago."""
            return mover.uid in before

        result = await evict(self._api, [mover], is_there)
        if result.error:
            raise result.error
        if result.protected:
            raise Stopped(f"a disruption budget does not let {mover.label} go now")

        async def replacement() -> Pod | None:
            now = await self._siblings(mover)
            new = (pod for uid, pod in now.items() if uid not in before or not before[uid].spec.node_name)
            return None if mover.uid in now else next((pod for pod in new if pod.spec.node_name), None)

        late = f"{mover.label} has not ended, or nothing has replaced it"
        new = await self._until(replacement, mover.grace + _PATIENCE_SECONDS, late)
        self._tell(f"      {new.name} replaces it on {new.spec.node_name}")

    async def _siblings(self, pod: Allocation) -> dict[str, Pod]:
        pods = await list_all(self._api, resource_path("pods", pod.namespace), Pod)
        return {each.uid: each for each in pods if each.owner == pod.owner and not each.finished}

    async def _node_of_waiter(self) -> str | None:
        pod = await get_pod(self._api, self._pod.namespace, self._pod.name)
        if pod is None or pod.uid != self._pod.uid:
            raise Stopped("the waiting pod is gone")
        return pod.spec.node_name

    async def _until(self, look: Callable[[], Awaitable[T | None]], seconds: float, late: str) -> T:
        deadline = time.monotonic() + seconds
        while (found := await look()) is None:
            if time.monotonic() > deadline:
                raise Stopped(f"{late} after {seconds:.0f} s")
            if time.monotonic() > self._renew_at:
                await self._reserve()
            await asyncio.sleep(_POLL_SECONDS)
        return found

    async def _reserve(self, erase: bool = False) -> None:
        self._renew_at = time.monotonic() + _RESERVATION_SECONDS / 3
        for target, node in self._targets:
            reservation = Reservation(target, Purpose.MOVE, time.time() + _RESERVATION_SECONDS)
            await record_move(self._api, self._settings, reservation, node, erase=erase)
