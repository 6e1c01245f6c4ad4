"""The one owner of reservations: it makes them, limits them and ends them. `records` writes them on pods."""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from webhook.filter.placing import Candidate
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.gang import Gang
from webhook.model.group import Group
from webhook.model.reservation import Purpose, Reservation
from webhook.planning.long_waiters import Change, LongWaiters, Waiter
from webhook.state.cache import ClusterCache
from webhook.state.store import Name
from webhook.wire.keys import PLAN

_PRIORITY_SECONDS = 60  # The longest backoff, as the chart sets it.


class Reservations:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache, self._index, self._missing = cache, cache.reservations, cache.missing
        self.unrecorded: dict[str, PendingPod] = {}  # Long waiters whose record is out of date, by UID.
        # By gang, lost members' room that a plan stands in for. It returns if that plan is given up.
        self._superseded: dict[str, list[Reservation]] = {}
        cache.gangs.on_change = self._gang_changed

    def for_binding(self, allocation: Allocation, until: float) -> None:
        self._index.put(allocation.uid, Reservation(allocation, Purpose.BINDING, until))

    def binding_of(self, uid: str) -> Allocation | None:
        """What is reserved for a pod that this process has filtered and is yet to bind."""
        own = self._index.get(uid)
        return own.allocation if own and own.purpose == Purpose.BINDING else None

    def for_gang(self, group: Group, candidates: Sequence[Candidate], until: float) -> None:
        """Reserves for the members that are about to be bound, and for those that will be made after them."""
        self._put(group, candidates, Purpose.BINDING, until)
        if any(member.absent for member in group.members):
            self._superseded[group.gang] = [each for each in self._missing.of(group.gang) if each.replaces]
        self.for_absent(group, candidates, Purpose.MISSING_MEMBER, until)

    def for_absent(
        self, group: Group, candidates: Sequence[Candidate], purpose: Purpose, until: float
    ) -> None:
        """Reserves for the group's members that do not exist yet, in place of any earlier room for those."""
        pairs, since = zip(group.members, candidates, strict=False), _since(group, purpose)
        absent = [
            Reservation(each.allocation, purpose, until, since=since)
            for member, each in pairs
            if member.absent
        ]
        if absent:
            self._missing.decide(group.gang, absent)
        self.revise(group.gang)

    def for_replacement(self, member: Allocation, room: Allocation | None, until: float) -> None:
        """Reserves for the pod that will replace a gang's bound member, or with no room releases that."""
        if member.gang:
            others = [each for each in self._missing.of(member.gang.key) if each.replaces != member.uid]
            new = [Reservation(room, Purpose.MISSING_MEMBER, int(until), replaces=member.uid)] if room else []
            self._missing.decide(member.gang.key, others + new)

    def for_waiting_members(self, gang: str, candidates: Sequence[Candidate], until: float) -> None:
        """Reserves for the rest of a partial gang, whose lost members' room nobody wrote down."""
        rooms = [Reservation(each.allocation, Purpose.MISSING_MEMBER, int(until)) for each in candidates]
        self._missing.decide(gang, rooms)

    def for_priority(self, group: Group, candidates: Sequence[Candidate], now: float) -> None:
        """Reserves free room for a group until kube-scheduler tries it, since lower pods are tried first."""
        if self._cache.settings.reserve_after:
            self._put(group, candidates, Purpose.WAITER, int(now + _PRIORITY_SECONDS))

    def for_workload(self, key: Name, rooms: Sequence[Allocation], until: float) -> None:
        """Reserves room for a workload that holds quota until its pods come, or with none releases it."""
        self._cache.workloads.decide(key, [Reservation(room, Purpose.QUEUED, int(until)) for room in rooms])

    def review_waiters(self, waiters: LongWaiters, now: float) -> list[Change]:
        """Reserves and releases room for the pods that have waited longest, and says what changed."""
        changes = []
        for what, waiter in waiters.review(now):
            group = waiter.group
            changes.append((what, waiter))
            if group.workload:
                self._for_queued_waiter(group.workload, waiter, what in ("began", "moved"))
                continue
            if what in ("began", "moved"):
                self._put(group, waiter.candidates, Purpose.WAITER, waiter.until)
                self.for_absent(group, waiter.candidates, Purpose.WAITER, waiter.until)
            else:
                self.release((pod.uid for pod in group.present), Purpose.WAITER, group.gang)
                self.release_missing(group.gang, Purpose.WAITER)
            self.unrecorded |= {pod.uid: pod for pod in group.present}
        return changes

    def _for_queued_waiter(self, key: Name, waiter: Waiter, stands: bool) -> None:
        workloads, since = self._cache.workloads, waiter.group.since
        if all(each.purpose == Purpose.WAITER for each in workloads.idle_rooms(key)):
            rooms = [
                Reservation(each.allocation, Purpose.WAITER, waiter.until, since=since)
                for each in waiter.candidates
            ]
            was_waiter = any(each.purpose == Purpose.WAITER for each in workloads.rooms.get(key, ()))
            if stands or was_waiter:
                workloads.decide(key, rooms * stands)

    def disown_records(self) -> None:
        """Has the records of waiters erased that an earlier leader wrote, and that this one did not renew."""
        for uid, pod in self._cache.waiting.items():
            recorded = self._index.get(uid, PLAN)
            if recorded and recorded.purpose == Purpose.WAITER and not self._index.get(uid):
                self.unrecorded[uid] = pod

    def release_idle(self) -> None:
        """Drops from memory what only a leader may keep, so that the records alone count."""
        self.unrecorded.clear()
        self.release(self._cache.waiting.keys() & self._index.idle.keys(), Purpose.WAITER)
        for key in [key for key in self._cache.workloads.items if not self._cache.workloads.is_recorded(key)]:
            self._cache.workloads.take_record(key)
        for gang in [gang for gang in self._missing.decided if not self._missing.of(gang)]:
            self._missing.forget_decision(gang)

    def release(self, uids: Iterable[str], purpose: Purpose, gang: str = "") -> None:
        """Ends these pods' reservations of one purpose, and then the gang's that depend on them."""
        for uid in uids:
            if (own := self._index.get(uid)) and own.purpose == purpose:
                self._index.put(uid, None)
        self.revise(gang)

    def release_missing(self, gang: str, purpose: Purpose) -> None:
        if reserved := self._missing.of(gang):
            self._missing.decide(gang, [each for each in reserved if each.purpose != purpose])

    def revise(self, key: str) -> None:
        """Keeps room for no more members than a gang lacks, while it gets further or is being replaced."""
        superseded = [each for each in self._superseded.pop(key, ()) if each.until > self._index.now]
        if not ((reserved := self._missing.of(key)) or superseded):
            return
        gang, has_lost = self._cache.gangs.get(key), any(each.replaces for each in reserved + superseded)
        nodes = self._reserved_nodes(gang, has_lost) if gang else []
        left = [each for each in reserved if each.replaces not in self._cache.gangs.successes]
        if not (gang and (gang.bound or nodes)):
            self._missing.decide(key, [each for each in left + superseded if each.awaits_successor])
            return
        left, surplus = _split_at_need(gang, nodes, left, superseded)
        if nodes and surplus:
            self._superseded[key] = surplus
        if not nodes and (progressed := gang.partial_since()) is not None:
            until = int(progressed + gang.patience(self._cache.settings))
            left = [replace(each, until=until) if _is_unmade(each) else each for each in left]
        self._missing.decide(key, left)

    def _reserved_nodes(self, gang: Gang, has_lost: bool) -> list[str]:
        """The node of each waiting member that has room of its own."""
        own = filter(None, (self._index.active.get(pod.uid) for pod in gang.waiting))
        # A waiter's room yields to older waiters, so it cannot stand in for a lost member's.
        return [each.allocation.node for each in own if not (has_lost and each.purpose == Purpose.WAITER)]

    def _put(self, group: Group, candidates: Sequence[Candidate], purpose: Purpose, until: float) -> None:
        since = _since(group, purpose)
        for member, each in zip(group.members, candidates, strict=True):
            if not member.absent:
                self._index.put(member.pod.uid, Reservation(each.allocation, purpose, until, since=since))

    def _gang_changed(self, key: str, lost: Allocation | None) -> None:
        is_provided_for = lost and any(each.replaces == lost.uid for each in self._missing.of(key))
        if lost and not is_provided_for and self._may_come_back(lost):
            room = replace(lost, bound=False, ends_by=None, plugin_status=None)
            until = int(self._index.now + self._cache.settings.gang_timeout)
            new = Reservation(room, Purpose.MISSING_MEMBER, until, replaces=lost.uid)
            self._missing.decide(key, [*self._missing.of(key), new])
        # A record alone is not revised here, since the cache may not have all the gang's pods yet.
        if key in self._missing.decided or key in self._superseded:
            self.revise(key)

    def _may_come_back(self, lost: Allocation) -> bool:
        """Whether a lost member may be replaced, which one that Kueue has stopped is not."""
        if lost.workload is None:
            return True
        if workload := self._cache.workloads.of(lost):
            return workload.admitted_at is not None and workload.admitted_at <= (lost.bound_at or math.inf)
        return not (lost.gang and lost.gang.replaced_by)


def _split_at_need(
    gang: Gang, nodes: list[str], rooms: list[Reservation], superseded: list[Reservation]
) -> tuple[list[Reservation], list[Reservation]]:
    """The rooms that a gang needs beside its waiting members' `nodes`, and lost members' spare ones."""
    still_bound = {pod.uid for pod in gang.bound}.intersection(each.replaces for each in rooms)
    lacking = max(gang.missing + len(still_bound) - len(nodes), 0)
    # A member that has come has most likely taken the room on its own node.
    taken = {*nodes, *(pod.node for pod in gang.bound)}
    ordered = sorted(rooms, key=lambda each: each.allocation.node in nodes)
    ordered += sorted(superseded, key=lambda each: each.allocation.node in taken)
    return ordered[:lacking], [each for each in ordered[lacking:] if each.replaces]


def _since(group: Group, purpose: Purpose) -> float:
    return group.since if purpose == Purpose.WAITER else 0


def _is_unmade(reservation: Reservation) -> bool:
    """Whether the reservation is for a member that its workload has yet to make."""
    return reservation.purpose == Purpose.MISSING_MEMBER and not reservation.replaces
