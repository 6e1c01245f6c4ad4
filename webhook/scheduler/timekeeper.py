"""The scheduler's work that goes by the clock: turns, and gangs that were left partial."""

import asyncio
import logging
import time
from collections import Counter

from webhook.filter.gangs import group_for
from webhook.filter.group import place_group
from webhook.filter.turns import Turn, Turns
from webhook.kube.api import ApiError
from webhook.kube.events import Events, PodIdentity
from webhook.kube.evictions import evict
from webhook.kube.mirror import Mirror
from webhook.model.demand import Applicant
from webhook.model.gang import Gang
from webhook.model.group import Group
from webhook.model.text import counted
from webhook.scheduler.gangs import Gangs
from webhook.scheduler.queue import Queue
from webhook.scheduler.records import swap_record
from webhook.wire.keys import PLAN
from webhook.wire.times import write_time

_TICK_SECONDS = 0.25
# kube-scheduler tries a waiting pod at least every 5 minutes, so a replica that hears nothing is a standby.
_LEADING_SECONDS = 360
_SHARE = 0.05  # Of this replica's time, at most, goes on choosing room to keep.

log = logging.getLogger(__name__)


class Timekeeper:
    def __init__(self, mirror: Mirror, gangs: Gangs, queue: Queue, events: Events) -> None:
        self._mirror, self._ledger = mirror, mirror.ledger
        self._gangs = gangs
        self._queue = queue
        self._events = events
        self._turns = Turns(mirror.rankings, self._widest_group)
        self._called_at = self._paid_off_at = -float("inf")
        self._unasked: set[str] = set()  # Waiting pods that kube-scheduler has not brought here.
        self._reviewed = 0
        self._unwritten: dict[str, Applicant] = {}
        # By gang: its last progress, and when we saw that.
        self._short_since: dict[str, tuple[float, float]] = {}
        self._reported: set[str] = set()
        self.tally: Counter[str] = Counter()

    def before_filter(self) -> None:
        """Room that has just come free goes to a turn before the pod in hand can take it."""
        self._called_at = self._mirror.now()
        self._unasked.clear()
        if self._turns.held and self._reviewed < self._ledger.changes.last_gain:
            self._review_turns()

    async def run(self) -> None:
        await self._mirror.until(lambda: self._mirror.unsynced is None)
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            try:
                await self.tick()
            except ApiError as error:
                log.warning("kept room not recorded", extra={"cause": str(error)})
                await asyncio.sleep(1)

    async def tick(self) -> None:
        is_leading = self._is_leading()
        if is_leading:
            self._review_turns()
        await self._record_turns()
        partial = {
            gang.key: (gang, since)
            for gang in self._ledger.gangs.all()
            if gang.is_ours and (since := gang.partial_since()) is not None
        }
        self._short_since = {key: entry for key, entry in self._short_since.items() if key in partial}
        self._reported &= partial.keys()
        for gang, since in partial.values():
            await self._see_to(gang, since, is_leading)

    def _is_leading(self) -> bool:
        """A pod that is bound with no call to this replica shows that another has taken over."""
        ledger = self._ledger
        if any(uid in ledger.bound for uid in self._unasked):
            self._called_at = -float("inf")
            self._unwritten.clear()
        self._unasked = {
            uid
            for uid in ledger.waiting.keys() - self._queue.refused.keys()
            if ledger.waiting[uid].scheduler == ledger.settings.scheduler_name
            and not ledger.bookings.get(uid)
        }
        return self._mirror.now() < self._called_at + _LEADING_SECONDS

    def _widest_group(self, pod: Applicant) -> Group | None:
        refused = self._queue.refused.get(pod.uid)
        return self._gangs.widest_group(pod, refused.offered if refused else None, "turn")

    def _review_turns(self) -> None:
        started = time.process_time()
        if self._mirror.now() < self._paid_off_at:
            return
        for what, turn in self._turns.review(self._mirror.now()):
            self._unwritten |= {pod.uid: pod for pod in turn.group.present}
            if what in ("began", "given up"):
                self._announce(what, turn)
        self._reviewed = self._ledger.changes.version
        self._paid_off_at = self._mirror.now() + (time.process_time() - started) / _SHARE

    def _announce(self, what: str, turn: Turn) -> None:
        self.tally[what] += 1
        nodes = sorted({seat.holding.node for seat in turn.seats})
        where, pod = nodes[0] if len(nodes) == 1 else counted(len(nodes), "node"), turn.group.present[0]
        if what == "began":
            self._events.record(
                pod,
                "RoomKept",
                f"room that frees up on {where} is kept for it until {write_time(turn.until)}",
            )
        else:
            self._events.record(pod, "RoomGivenUp", f"the pods on {where} did not end in time", warning=True)

    async def _record_turns(self) -> None:
        bookings = self._ledger.bookings
        while self._unwritten:
            uid, pod = next(iter(self._unwritten.items()))
            del self._unwritten[uid]
            wanted, recorded = bookings.get(uid), bookings.get(uid, PLAN)
            # A gang's plan for binding takes the annotation over.
            is_turn = (wanted or recorded) and all(
                each.purpose == "turn" for each in (wanted, recorded) if each and each.until > bookings.now
            )
            if is_turn and uid in self._ledger.waiting and uid not in self._gangs.launches.of_pod:
                try:
                    await swap_record(self._mirror, pod, PLAN, recorded, wanted)
                except ApiError:
                    self._unwritten.setdefault(uid, pod)
                    raise

    async def _see_to(self, gang: Gang, progressed: float, is_leading: bool) -> None:
        now, timeout = self._mirror.now(), gang.patience(self._ledger.settings)
        if self._short_since.get(gang.key, (None,))[0] != progressed:
            self._short_since[gang.key] = progressed, now
            self._reported.discard(gang.key)
        if now < self._short_since[gang.key][1] + timeout:
            self._seat_the_absent(gang, now < progressed + timeout)
        elif is_leading and gang.key not in self._reported and not self._gangs.launches.nodes(gang.key):
            self._ledger.gangs.free_seats(gang.key, 0)
            await self._report(gang)
            self._reported.add(gang.key)

    def _seat_the_absent(self, gang: Gang, is_recent: bool) -> None:
        """Seats are not recorded, so after a restart they are chosen again."""
        if gang.waiting or not is_recent or self._ledger.gangs.seats(gang.key):
            return
        shape = self._gangs.makers.shape_of_absent(gang)
        group = shape and group_for(gang, None, self._ledger, lambda _: None, shape=shape)
        if isinstance(group, Group) and (seats := place_group(self._mirror.simulation(), group)):
            self._gangs.launches.book(group, seats)

    async def _report(self, gang: Gang) -> None:
        evicts = self._ledger.settings.evict_partial_gangs and bool(gang.waiting)
        outcome = (
            "its bound members are evicted"
            if evicts
            else "its kept room is freed; delete its pods to free the rest"
        )
        message = f"gang {gang.name} has only {len(gang.bound)} of {gang.size} members bound, so {outcome}"
        self.tally["partial"] += 1
        log.warning(
            "gang left partial", extra={"gang": gang.label, "bound": len(gang.bound), "size": gang.size}
        )
        told: list[PodIdentity] = [*gang.waiting[:1], *gang.bound[:1]]
        for pod in told:
            self._events.record(pod, "GangPartial", message, warning=True)
        if evicts and "refused" not in [
            await evict(self._mirror.api, pod, dry_run=True) for pod in gang.bound
        ]:
            for victim in gang.bound:
                await evict(self._mirror.api, victim, dry_run=False)
