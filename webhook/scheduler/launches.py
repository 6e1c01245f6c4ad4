"""Holds a gang's members in bind until all have come, and then writes its plan on them.

Only when every member is in bind has kube-scheduler set CPU, ports and volumes aside for them all.
"""

import asyncio
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.group import Seat
from webhook.filter.options import Options
from webhook.kube.api import ApiError
from webhook.kube.mirror import Mirror
from webhook.model.booking import Booking
from webhook.model.demand import Applicant
from webhook.model.group import Group, Member
from webhook.scheduler.bind import BindError
from webhook.scheduler.records import swap_record
from webhook.wire.extender import BindRequest
from webhook.wire.keys import PLAN

# A plan is given up when no member has come for this long. One may back off for 10 s, or come
# after all the other waiting pods.
_GATHERING_SECONDS = 15
_SECONDS_A_WAITING_POD = 0.02
_LONGEST_REST_SECONDS = 300
_SWEEP_SECONDS = 0.2
_MOST_REWRITES = 3


class Launch(Struct, eq=False):
    gang: str
    pods: dict[str, Applicant]  # Those that are not through bind yet.
    earlier: dict[str, Booking | None]  # The plans that were on them when this one was made.
    heard: float
    outcome: asyncio.Future[str | None]  # Why it was given up, or None once its members may be bound.
    within: str  # A node label, of which all its nodes must have one value.
    answered: set[str] = set()  # Those that kube-scheduler has been given their node for.
    arrived: set[str] = set()
    writing: bool = False


class Launches:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._ledger = mirror, mirror.ledger
        self.of_pod: dict[str, Launch] = {}
        # By gang: how many plans in a row kube-scheduler would not take, until when it rests, and why.
        self.setbacks: dict[str, tuple[int, float, str]] = {}

    @property
    def _patience(self) -> float:
        return _GATHERING_SECONDS + _SECONDS_A_WAITING_POD * len(self._ledger.waiting)

    def start(self, group: Group, seats: list[Seat]) -> Launch:
        pods = {pod.uid: pod for pod in group.present}
        earlier = {uid: self._ledger.bookings.get(uid, PLAN) for uid in pods}
        outcome = asyncio.get_running_loop().create_future()
        launch = Launch(group.gang, pods, earlier, self._mirror.now(), outcome, group.within)
        self.of_pod |= dict.fromkeys(pods, launch)
        self.book(group, seats)
        return launch

    def book(self, group: Group, seats: list[Seat]) -> None:
        ledger = self._ledger
        taken = frozenset(seat.holding.node for seat in seats)
        ledger.gangs.free_seats(group.gang, max(len(ledger.gangs.seats(group.gang)) - len(seats), 0), taken)
        until = int(self._mirror.now() + max(ledger.settings.gang_timeout, 2 * self._patience))
        for member, seat in zip(group.members, seats, strict=True):
            if member.absent:
                ledger.bookings.drop(seat.holding.uid)
                ledger.gangs.keep_seat(seat.holding, ledger.settings.reserve_for)
            else:
                ledger.bookings.put(seat.holding.uid, Booking(seat.holding, "binding", until))

    def nodes(self, gang: str, only_answered: bool = False) -> dict[str, str]:
        """The nodes of the gang's members that are on their way to them."""
        bookings = self._ledger.bookings
        return {
            uid: booking.holding.node
            for uid, launch in self.of_pod.items()
            if launch.gang == gang and (booking := bookings.get(uid))
            if not only_answered or launch.outcome.done() or uid in launch.answered
        }

    def is_gathering(self, gang: str) -> bool:
        return any(launch.gang == gang and not launch.outcome.done() for launch in self.of_pod.values())

    async def gather(self, request: BindRequest, patience: float) -> None:
        """Returns once the pod may be bound."""
        launch, booking = self.of_pod.get(request.uid), self._ledger.bookings.get(request.uid)
        if (
            launch is None
            or booking is None
            or (booking.holding.node != request.node and booking.holding.uses)
        ):
            raise BindError("its gang has no plan for it on this node; it will be planned again")
        if booking.holding.node != request.node:  # kube-scheduler chooses for a member with no device.
            self._ledger.bookings.put(
                request.uid, replace(booking, holding=replace(booking.holding, node=request.node))
            )
        launch.arrived.add(request.uid)
        launch.heard = self._mirror.now()
        if launch.arrived >= launch.pods.keys() and not launch.writing:
            launch.writing = True
            await self._commit(launch)
        await asyncio.wait([launch.outcome], timeout=patience)
        if not launch.outcome.done():
            self.give_up(launch, "its members did not all come in time", setback=True)
        if why := launch.outcome.result():
            raise BindError(f"its gang's plan was given up: {why}")

    def leave(self, uid: str) -> None:
        """For a pod whose bind has ended, well or not."""
        if (launch := self.of_pod.get(uid)) and launch.outcome.done():
            del self.of_pod[uid]

    def give_up(self, launch: Launch, why: str, setback: bool = False) -> None:
        if launch.outcome.done():
            return
        launch.outcome.set_result(why)
        for uid in launch.pods:
            del self.of_pod[uid]
            self._ledger.bookings.put(uid, None)
        gang = self._ledger.gangs.get(launch.gang)
        if not (gang and gang.bound):
            self._ledger.gangs.free_seats(launch.gang, 0)
        if setback:
            count = self.setbacks.get(launch.gang, (0,))[0] + 1
            self.setbacks[launch.gang] = count, self._mirror.now() + min(2**count, _LONGEST_REST_SECONDS), why

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self.sweep()

    def sweep(self) -> None:
        ledger = self._ledger
        for launch in set(self.of_pod.values()):
            if launch.writing:
                continue
            if gone := [pod.name for uid, pod in launch.pods.items() if uid not in ledger.waiting]:
                self.give_up(launch, f"{gone[0]} no longer waits")
            elif self._mirror.now() > launch.heard + self._patience:
                late = next(pod.name for uid, pod in launch.pods.items() if uid not in launch.arrived)
                self.give_up(
                    launch, f"kube-scheduler found no node for {late} beside the others", setback=True
                )
        self.setbacks = {gang: entry for gang, entry in self.setbacks.items() if ledger.gangs.get(gang)}

    async def _commit(self, launch: Launch) -> None:
        bookings = {uid: self._ledger.bookings.get(uid) for uid in launch.pods}
        if why := self._no_longer_fits(launch):
            self.give_up(launch, why)
            return
        writes = (
            self._write_plan(pod, launch.earlier[uid], bookings[uid]) for uid, pod in launch.pods.items()
        )
        written = dict(zip(launch.pods, await asyncio.gather(*writes, return_exceptions=True), strict=True))
        failures = [each for each in written.values() if not isinstance(each, int)]
        versions = [each for each in written.values() if isinstance(each, int)]
        if not failures:
            failures += await self._catch_up(launch, max(versions))
        if failures:
            cause = failures[0] or self._no_longer_fits(launch)
            self.give_up(launch, str(cause or "another scheduler has planned for it"))
        elif why := self._no_longer_fits(launch):
            self.give_up(launch, why)
        if not launch.outcome.done():
            self.setbacks.pop(launch.gang, None)
            launch.outcome.set_result(None)
            return
        for uid in (uid for uid, version in written.items() if isinstance(version, int)):
            with suppress(ApiError):  # What is left runs out by itself.
                await swap_record(
                    self._mirror, launch.pods[uid], PLAN, self._ledger.bookings.get(uid, PLAN), None
                )

    async def _catch_up(self, launch: Launch, version: int) -> list[BaseException]:
        """Returns what failed. A leader that was paused may not have heard of what another has bound."""
        namespace = next(iter(launch.pods.values())).namespace
        nodes = set(self.nodes(launch.gang).values())
        reads = (self._mirror.catch_up(version, node, namespace) for node in nodes)
        return [each for each in await asyncio.gather(*reads, return_exceptions=True) if each]

    async def _write_plan(self, pod: Applicant, earlier: Booking | None, plan: Booking | None) -> int | None:
        """Only another plan for binding stops it. A turn may have been written or erased since it began."""
        for _ in range(_MOST_REWRITES):
            version = await swap_record(self._mirror, pod, PLAN, earlier, plan)
            found = self._ledger.bookings.get(pod.uid, PLAN)
            if version is not None or found == earlier or (found and found.purpose == "binding"):
                return version
            earlier = found
        return None

    def _no_longer_fits(self, launch: Launch) -> str | None:
        ledger = self._ledger
        members = [Member(pod, frozenset(), vouched=True) for pod in launch.pods.values()]
        gang = ledger.gangs.get(launch.gang)
        group = Group(members, launch.gang, completes=bool(gang and gang.bound))
        simulation = self._mirror.simulation().as_seen_by(group)
        seats = []
        for member in members:
            booking = ledger.bookings.get(member.applicant.uid)
            if booking is None or member.applicant.uid not in ledger.waiting:
                return f"{member.applicant.name} no longer waits"
            seats.append(booking.holding)
            simulation.place(booking.holding)
        # As their binds will do: each takes devices afresh, beside those of all the others.
        for member, seat in zip(members, seats, strict=True):
            simulation.remove(seat)
            options = Options(simulation, member, {seat.node})
            if why := options.refusal(seat.node):
                return f"{member.applicant.name} no longer fits on {seat.node}: {why.text}"
            simulation.place(options.holding_on(seat.node))
        return None
