"""Holds a gang's members in bind until all have come, and then writes its plan on them.

Only when every member is in bind has kube-scheduler set CPU, ports and volumes aside for them all.
"""

import asyncio

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.options import Options
from webhook.filter.placing import Candidate
from webhook.kube.informers import Informers
from webhook.model.demand import PendingPod
from webhook.model.group import Group, Member
from webhook.model.reservation import Purpose, Reservation
from webhook.scheduler.bind import BindError, void_uncounted_bindings
from webhook.scheduler.records import Records
from webhook.scheduler.reservations import Reservations
from webhook.wire.extender import BindRequest
from webhook.wire.keys import PLAN

# A plan is rejected when no member has come for this long. One may back off for 10 s, or come
# after all the other pending pods.
_WAIT_SECONDS = 15
_SECONDS_A_PENDING_POD = 0.02
_LONGEST_BACKOFF_SECONDS = 300


class Permit(Struct, eq=False):
    """One try at starting a gang."""

    gang: str
    pods: dict[str, PendingPod]  # Those that are not through bind yet.
    earlier: dict[str, Reservation | None]  # The plans that were on them when this one was made.
    heard: float
    outcome: asyncio.Future[str | None]  # Why it was rejected, or None once its members may be bound.
    within: str  # A node label, of which all its nodes must have one value.
    answered: set[str] = set()  # Those that kube-scheduler has been given their node for.
    arrived: set[str] = set()
    writing: bool = False


class Backoff(Struct):
    """A gang's pause after plans that kube-scheduler would not take."""

    failures: int
    until: float
    why: str


class Permits:
    def __init__(self, informers: Informers, reservations: Reservations, records: Records) -> None:
        self._informers, self._cache = informers, informers.cache
        self._reservations, self._records = reservations, records
        self.of_pod: dict[str, Permit] = {}
        self.backoffs: dict[str, Backoff] = {}  # By gang.

    @property
    def _patience(self) -> float:
        return _WAIT_SECONDS + _SECONDS_A_PENDING_POD * len(self._cache.waiting)

    def start(self, group: Group, candidates: list[Candidate]) -> Permit:
        pods = {pod.uid: pod for pod in group.present}
        earlier = {uid: self._cache.reservations.get(uid, PLAN) for uid in pods}
        outcome = asyncio.get_running_loop().create_future()
        permit = Permit(group.gang, pods, earlier, self._informers.now(), outcome, group.within)
        self.of_pod |= dict.fromkeys(pods, permit)
        self.reserve(group, candidates)
        return permit

    def reserve(self, group: Group, candidates: list[Candidate]) -> None:
        seconds = max(self._cache.settings.gang_timeout, 2 * self._patience)
        self._reservations.for_gang(group, candidates, int(self._informers.now() + seconds))

    def nodes(self, gang: str, only_answered: bool = False) -> dict[str, str]:
        """By UID, the nodes of the gang's members that are on their way to them."""
        return {
            uid: reserved.node
            for uid, permit in self.of_pod.items()
            if permit.gang == gang and (reserved := self._reservations.binding_of(uid))
            if not only_answered or permit.outcome.done() or uid in permit.answered
        }

    def is_waiting(self, gang: str) -> bool:
        return any(permit.gang == gang and not permit.outcome.done() for permit in self.of_pod.values())

    async def wait(self, request: BindRequest, patience: float) -> None:
        """Returns once the pod may be bound."""
        permit, own = self.of_pod.get(request.uid), self._cache.reservations.get(request.uid)
        if permit is None or own is None or (own.allocation.node != request.node and own.allocation.uses):
            raise BindError("its gang has no plan for it on this node; it will be planned again")
        if own.allocation.node != request.node:  # kube-scheduler chooses for a member with no device.
            self._reservations.for_binding(replace(own.allocation, node=request.node), own.until)
        permit.arrived.add(request.uid)
        permit.heard = self._informers.now()
        if permit.arrived >= permit.pods.keys() and not permit.writing:
            permit.writing = True
            await self._commit(permit)
        await asyncio.wait([permit.outcome], timeout=patience)
        self.reject(permit, "its members did not all come in time", back_off=True)
        if why := permit.outcome.result():
            raise BindError(f"its gang's plan was given up: {why}")

    def leave(self, uid: str) -> None:
        """Forgets a pod whose bind has ended, well or not."""
        if (permit := self.of_pod.get(uid)) and permit.outcome.done():
            del self.of_pod[uid]

    def reject(self, permit: Permit, why: str, back_off: bool = False) -> None:
        """Gives a plan up and releases its room, unless it is decided already."""
        if permit.outcome.done():
            return
        permit.outcome.set_result(why)
        for uid in permit.pods:
            del self.of_pod[uid]
        self._reservations.release(permit.pods, Purpose.BINDING, permit.gang)
        if back_off:
            failures = self.backoffs[permit.gang].failures + 1 if permit.gang in self.backoffs else 1
            until = self._informers.now() + min(2**failures, _LONGEST_BACKOFF_SECONDS)
            self.backoffs[permit.gang] = Backoff(failures, until, why)

    def sweep(self) -> None:
        """Rejects the plans that have lost a member, or whose members do not come."""
        cache = self._cache
        for permit in {permit for permit in self.of_pod.values() if not permit.writing}:
            if gone := [pod.name for uid, pod in permit.pods.items() if uid not in cache.waiting]:
                self.reject(permit, f"{gone[0]} no longer waits")
            elif self._informers.now() > permit.heard + self._patience:
                late = next(pod.name for uid, pod in permit.pods.items() if uid not in permit.arrived)
                self.reject(permit, f"kube-scheduler found no node for {late} beside the others", True)
        self.backoffs = {gang: backoff for gang, backoff in self.backoffs.items() if cache.gangs.get(gang)}

    async def _commit(self, permit: Permit) -> None:
        plans = {uid: self._cache.reservations.get(uid) for uid in permit.pods}
        if why := self._no_longer_fits(permit):
            self.reject(permit, why)
            return
        pods = list(permit.pods.values())
        writes = (self._records.swap_plan(pod, permit.earlier[pod.uid], plans[pod.uid]) for pod in pods)
        results = await asyncio.gather(*writes, return_exceptions=True)
        failures = [each for each in results if not isinstance(each, int)]
        if not failures:
            failures += await self._catch_up(permit, max(each for each in results if isinstance(each, int)))
        why = self._no_longer_fits(permit)
        if failures or why:
            self.reject(
                permit, str(next(iter(failures), None) or why or "its pods or their devices have changed")
            )
        if not permit.outcome.done():
            self.backoffs.pop(permit.gang, None)
            permit.outcome.set_result(None)
            return
        for pod, version in zip(pods, results, strict=True):
            if isinstance(version, int):
                await self._records.erase_plan(pod)

    async def _catch_up(self, permit: Permit, version: int) -> list[BaseException]:
        """Records the missing members, and learns what another leader has bound. Returns the errors."""
        namespace = next(iter(permit.pods.values())).namespace

        async def catch_up_on(node: str) -> None:
            await self._informers.catch_up(version, node, namespace)
            # A bind that began before the plan was written does not know of it.
            await void_uncounted_bindings(self._informers, lambda _, target: target in (node, None))

        calls = [catch_up_on(node) for node in set(self.nodes(permit.gang).values())]
        calls.append(self._records.write_missing(permit.gang))
        return [each for each in await asyncio.gather(*calls, return_exceptions=True) if each]

    def _no_longer_fits(self, permit: Permit) -> str | None:
        members = [Member(pod, frozenset(), passed_filters=True) for pod in permit.pods.values()]
        # A long waiter gives way, as to a gang that has begun, since the plan has its room already.
        group = Group(members, permit.gang, completes=True)
        simulation, rooms = self._informers.simulation().as_seen_by(group), []
        for member in members:
            room = self._reservations.binding_of(member.pod.uid)
            if room is None or member.pod.uid not in self._cache.waiting:
                return f"{member.pod.name} no longer waits"
            rooms.append(room)
            simulation.place(room)
        # As their binds will do: each takes devices afresh, beside those of all the others.
        for member, room in zip(members, rooms, strict=True):
            simulation.remove(room)
            options = Options(simulation, member, {room.node})
            if why := options.refusal(room.node):
                return f"{member.pod.name} no longer fits on {room.node}: {why.text}"
            simulation.place(options.allocation_on(room.node))
        return None
