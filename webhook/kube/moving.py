"""Carries a plan for room out: keeps the room for the waiting pod, and evicts the others one at a time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from webhook.admission.verdict import Batch
from webhook.filter.moves import Layout
from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.collect import take_snapshot
from webhook.kube.evictions import evict
from webhook.kube.pods import get_pod, patch_pod
from webhook.kube.watch import pages
from webhook.model.booking import Booking
from webhook.model.device import NodeInfo
from webhook.model.holding import Holding
from webhook.model.policy import Settings
from webhook.report.room import RoomPlanner
from webhook.wire import keys
from webhook.wire.bookings import read_booking, write_booking
from webhook.wire.objects import Pod

T = TypeVar("T")

# The room is kept this long at a time, so that it comes free by itself if this process is killed.
_KEPT_SECONDS = 60
_PATIENCE_SECONDS = 120  # For a pod to be bound, beyond the grace period of those in its way.
_POLL_SECONDS = 0.5
_MOST_CONFLICTS = 5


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
        self._records: dict[str, tuple[Holding, NodeInfo]] = {}  # By each waiting pod's UID.
        self._renew_at = 0.0

    async def run(self, confirmed: Layout) -> None:
        """Moves no pod but those confirmed."""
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
            fix = "; keeping room takes an account that the policy trusts" if keys.PLAN in str(error) else ""
            raise Stopped(f"{error}{fix}") from None
        finally:
            for seat, _ in self._records.values():
                with suppress(ApiError):  # What is left runs out by itself.
                    await self._write(seat, None)

    async def _plan_again(self, left: set[str]) -> Layout | None:
        """None once the pod is bound."""
        snapshot = await take_snapshot(self._api, self._settings)
        pod = next((pod for pod in snapshot.pods if pod.uid == self._pod.uid), None)
        if pod is None or pod.meta.deletion_timestamp:
            raise Stopped("the waiting pod is gone")
        if pod.spec.node_name:
            return None
        simulation = snapshot.simulation(self._settings)
        plan, layout = RoomPlanner(snapshot, simulation, [Batch(pod, 1)], self._jobs).plan(
            left, stepwise=True
        )
        if not plan.feasible:
            causes = "".join(f"; {each.pod}: {each.why}" for each in plan.obstacles)
            raise Stopped(f"the cluster has changed, and the plan no longer works{causes}")
        for seat in layout.seats:
            self._records[seat.uid] = seat, simulation.ledger.nodes[seat.node]
        await self._keep_room()
        return layout

    async def _move(self, mover: Holding) -> None:
        before = await self._siblings(mover)
        if await evict(self._api, mover, dry_run=False) == "refused":
            raise Stopped(f"a disruption budget does not let {mover.label} go now")

        async def replacement() -> Pod | None:
            now = await self._siblings(mover)
            new = (pod for uid, pod in now.items() if uid not in before or not before[uid].spec.node_name)
            return None if mover.uid in now else next((pod for pod in new if pod.spec.node_name), None)

        late = f"{mover.label} has not ended, or nothing has replaced it"
        new = await self._until(replacement, mover.grace + _PATIENCE_SECONDS, late)
        self._tell(f"      {new.name} replaces it on {new.spec.node_name}")

    async def _siblings(self, pod: Holding) -> dict[str, Pod]:
        return {
            each.uid: each
            async for page in pages(self._api, resource_path("pods", pod.namespace), Pod)
            for each in page.items or ()
            if (owner := each.controller) and f"{owner.kind}/{owner.name}" == pod.owner and not each.finished
        }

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
                await self._keep_room()
            await asyncio.sleep(_POLL_SECONDS)
        return found

    async def _keep_room(self) -> None:
        self._renew_at = time.monotonic() + _KEPT_SECONDS / 3
        for seat, node in self._records.values():
            booking = Booking(seat, "moving", time.time() + _KEPT_SECONDS)
            await self._write(seat, write_booking(booking, node, self._settings.catalogue))

    async def _write(self, seat: Holding, record: str | None) -> None:
        for tries_left in reversed(range(_MOST_CONFLICTS)):
            pod = await get_pod(self._api, seat.namespace, seat.name)
            if pod is None or pod.uid != seat.uid:
                return
            earlier = read_booking(pod, keys.PLAN, self._settings)
            # The scheduler takes the annotation over when it binds a gang.
            is_taken = earlier is not None and earlier.purpose == "binding" and earlier.until > time.time()
            if is_taken or (record and pod.spec.node_name):
                return
            patch = {"resourceVersion": pod.meta.resource_version, "annotations": {keys.PLAN: record}}
            try:
                await patch_pod(self._api, seat.namespace, seat.name, seat.uid, patch)
            except ApiError as error:
                if error.status != 409 or not tries_left:
                    raise
            else:
                return
