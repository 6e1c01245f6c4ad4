"""Carries preemption out. The claim goes on the preemptor before any eviction, so it outlives us."""

import asyncio
import logging
from collections import Counter

from msgspec.structs import replace

from webhook.filter.group import Seat, place_group, victims_of
from webhook.filter.preempt import may_preempt, plan_preemption, to_evict
from webhook.filter.victims import Budget, Victims, within
from webhook.kube.api import ApiError
from webhook.kube.events import Events
from webhook.kube.evictions import disruption_budgets, evict
from webhook.kube.mirror import Mirror
from webhook.model.booking import Booking
from webhook.model.group import Group
from webhook.model.text import counted
from webhook.scheduler.records import swap_record
from webhook.wire.keys import PREEMPTING

# The room is held this long past the victims' grace period.
_HOLD_SECONDS = 60
_LONGEST_GRACE_SECONDS = 3600
_MOST_PLANS = 16
_RETRY_SECONDS = 2

Claims = dict[str, Booking | None]  # By each member's UID.

log = logging.getLogger(__name__)


class Preemptor:
    def __init__(self, mirror: Mirror, events: Events) -> None:
        self._mirror, self._ledger, self._api = mirror, mirror.ledger, mirror.api
        self._events = events
        self._queue: dict[str, Group] = {}
        self._queued = asyncio.Event()
        self.tally: Counter[str] = Counter()

    def consider(self, group: Group) -> None:
        if may_preempt(self._mirror.simulation(), group):
            self._queue[group.key] = group
            self._queued.set()

    async def run(self) -> None:
        """One group at a time, highest priority first, so that two never count on the same victims."""
        while True:
            await self._queued.wait()
            group = self._queue.pop(max(self._queue, key=lambda key: self._queue[key].priority))
            try:
                await self.preempt(group)
            except ApiError as error:
                self.tally["failed"] += 1
                log.warning("preemption failed", extra={"pod": group.label, "cause": str(error)})
                if error.status != 403:
                    self._queue.setdefault(group.key, group)
                await asyncio.sleep(_RETRY_SECONDS)
            if not self._queue:
                self._queued.clear()
            await asyncio.sleep(0)

    async def preempt(self, group: Group) -> None:
        earlier = self._claims(group)
        if any(earlier.values()) and await self._finish(group, earlier):
            return
        seats = await self._plan(group)
        if not seats:
            if any(earlier.values()) and not self._has_room(group):
                await self._write(group, earlier, {})
            return
        claims = self._claims_for(seats)
        version = await self._write(group, earlier, claims)
        if version is None:
            return
        # The plan may rest on a watch that is behind, and an eviction cannot be taken back.
        for node in {seat.holding.node for seat in seats}:
            await self._mirror.catch_up(version, node, seats[0].holding.namespace)
        victims = to_evict(seats)
        if self._must_go(victims, group, claims):
            self.tally["started"] += bool(victims)
            await self._evict(group, victims)
        elif victims:
            await self._write(group, self._claims(group), {})

    async def _finish(self, group: Group, claims: Claims) -> bool:
        """Sees an earlier set through. True while no other may be started."""
        bound, uids = self._ledger.bound, [uid for claim in claims.values() if claim for uid in claim.victims]
        for node in {bound[uid].node for uid in uids if uid in bound and bound[uid].ends_by is None}:
            await self._mirror.reread_node(node)
        present = [bound[uid] for uid in uids if uid in bound]
        remaining = [victim for victim in present if victim.ends_by is None]
        if remaining and all(claim and claim.until > self._mirror.now() for claim in claims.values()):
            outcomes = [await evict(self._api, victim, dry_run=True) for victim in remaining]
            if "refused" not in outcomes and self._must_go(remaining, group, claims):
                await self._evict(group, remaining)
                return True
        return len(remaining) < len(present)

    async def _plan(self, group: Group) -> list[Seat]:
        """A plan whose every eviction has passed a dry run."""
        budgets: list[Budget] = []
        asked: set[str] = set()
        for _ in range(_MOST_PLANS):
            if self._has_room(group):
                return []
            seats = plan_preemption(
                self._mirror.simulation().as_seen_by(group), group, self._mirror.now(), budgets
            )
            if not seats:
                break
            victims = to_evict(seats)
            for namespace in {victim.namespace for victim in victims} - asked:
                budgets += await disruption_budgets(self._api, namespace)
                asked.add(namespace)
            if not within(victims, budgets):
                continue
            outcomes = {victim.uid: await evict(self._api, victim, dry_run=True) for victim in victims}
            if set(outcomes.values()) <= {"evicted"}:
                return seats
            budgets.append(Budget(frozenset(uid for uid in outcomes if outcomes[uid] == "refused"), 0))
            for node in {victim.node for victim in victims}:
                await self._mirror.reread_node(node)
        if budgets:
            self.tally["blocked"] += 1
        return []

    def _has_room(self, group: Group) -> bool:
        for member in group.members:
            booking = self._ledger.bookings.active.get(member.applicant.uid)
            if member.applicant.uid in self._ledger.bound or (booking and booking.purpose == "binding"):
                return True
        return bool(place_group(self._mirror.simulation().as_seen_by(group), group))

    def _must_go(self, victims: Victims, group: Group, claims: Claims) -> bool:
        """Whether, as things stand now, these victims are enough and all needed."""
        if self._has_room(group):
            return False
        chosen = {victim.uid for victim in victims}
        nodes = {claim.holding.node for claim in claims.values() if claim}
        others = Budget(frozenset(uid for node in nodes for uid in self._ledger.holdings(node)) - chosen, 0)
        narrowed = replace(
            group, members=[replace(each, offered=each.offered & nodes) for each in group.members]
        )
        simulation = self._mirror.simulation().as_seen_by(narrowed)
        again = plan_preemption(simulation, narrowed, self._mirror.now(), [others])
        return bool(again) and {victim.uid for victim in to_evict(again)} == chosen

    def _claims(self, group: Group) -> Claims:
        uids = (pod.uid for pod in group.present)
        return {uid: self._ledger.bookings.get(uid, PREEMPTING) for uid in uids}

    def _claims_for(self, seats: list[Seat]) -> Claims:
        grace = min(max(victim.grace for seat in seats for victim in seat.victims), _LONGEST_GRACE_SECONDS)
        until = int(self._mirror.now()) + grace + _HOLD_SECONDS
        # The first member lists all the victims, since one that does not exist yet can carry no claim.
        victims = [tuple(each.uid for each in victims_of(seats)), *[()] * (len(seats) - 1)]
        return {
            seat.holding.uid: Booking(seat.holding, "preempting", until, uids)
            for seat, uids in zip(seats, victims, strict=True)
        }

    async def _write(self, group: Group, earlier: Claims, claims: Claims) -> int | None:
        """The latest pod version written, or None if a member or its claim has moved on."""
        version = None
        for pod in group.present:
            version = await swap_record(self._mirror, pod, PREEMPTING, earlier[pod.uid], claims.get(pod.uid))
            if version is None:
                return None
        return version

    async def _evict(self, group: Group, victims: Victims) -> None:
        evicted = []
        try:
            for victim in victims:
                outcome = await evict(self._api, victim, dry_run=False)
                if outcome == "refused":
                    self.tally["blocked"] += 1
                    break
                if outcome == "evicted":
                    evicted.append(victim)
                    self.tally["evictions"] += 1
                    displaced = f"displaced from {victim.node} by {group.label}, of priority {group.priority}"
                    self._events.record(victim, "Preempted", displaced, warning=True)
        finally:
            if evicted:
                labels = [victim.label for victim in evicted]
                nodes = ", ".join(dict.fromkeys(victim.node for victim in evicted))
                log.info("preempted", extra={"pod": group.label, "node": nodes, "victims": labels})
                message = f"displacing {counted(len(evicted), 'pod')} from {nodes}: {', '.join(labels)}"
                self._events.record(group.members[0].applicant, "Preempting", message)
