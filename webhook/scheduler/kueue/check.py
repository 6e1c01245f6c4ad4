"""Answers for each Workload that asks for npugate's check, and sees to it until its pods have come."""

import asyncio
import logging
import math
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from msgspec import Struct

from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.kube.workloads import WorkloadWriter, is_backing_off
from webhook.model.errors import InputError
from webhook.model.reservation import Purpose
from webhook.planning.queued import PodsAlike, owner_of, pod_set_updates, read_pod_sets
from webhook.scheduler.eviction import requeue
from webhook.scheduler.gang.owners import read_owner
from webhook.scheduler.kueue.judge import Judge, Verdict, waiting_since
from webhook.scheduler.leader import Leader
from webhook.scheduler.reservations import Reservations
from webhook.scheduler.waiters import WaiterReviews
from webhook.state.workloads import stand_in_uid
from webhook.wire.kueue import Workload

_TICK_SECONDS = 0.25
_MOST_AT_ONCE = 16
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 30, 300
_PARKED_SECONDS = 24 * 3600
_SHARE_OF_TIME = 0.1  # For the workloads that back off, which may be hundreds.

log = logging.getLogger(__name__)


class _Known(Struct):
    """What this process remembers of a workload."""

    first_seen: float = 0  # With its present quota.
    pod_sets: list[PodsAlike] | None = None  # As it last had quota, with the flavors that it got then.
    judged: tuple[int, int, float] = (0, 0, 0)  # Its version and the cache's, and when to judge it anyway.


class AdmissionCheck:
    def __init__(
        self, informers: Informers, reservations: Reservations, waiters: WaiterReviews, leader: Leader
    ) -> None:
        self._informers, self._cache, self._workloads = informers, informers.cache, informers.cache.workloads
        self._reservations, self._waiters, self._leader = reservations, waiters, leader
        self._judge, self._writer = Judge(informers, reservations), WorkloadWriter(informers)
        self._known: dict[str, _Known] = {}  # By UID.
        self._changed = asyncio.Event()
        self._workloads.on_change = self._changed.set
        self._woken_at = 0  # The cache's version.
        self._upkeep_at = self._wake_at = 0.0
        self.tally: Counter[str] = Counter()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _TICK_SECONDS)
            self._changed.clear()
            if self._leader.leads and self._informers.current:
                with isolated("serving the admission check"):
                    await self.review()
            else:
                self._known.clear()
                self._waiters.queued.clear()

    async def review(self) -> None:
        checked = [each for each in self._workloads.items.values() if each.status.admission and each.check]
        pending = [each for each in checked if each.check.get("state") == "Pending" and each.holds_quota]
        due = sorted(
            filter(self._is_due, pending), key=lambda each: (-each.spec.priority, waiting_since(each))
        )
        await asyncio.gather(
            *map(self._answer, due[:_MOST_AT_ONCE]), *map(self._finish_sending_back, checked)
        )
        if len(due) > _MOST_AT_ONCE:
            self._changed.set()
        if self._informers.now() >= self._upkeep_at:
            self._upkeep_at = self._informers.now() + _TICK_SECONDS
            await self._writer.activate_check()
            await self._keep_up()
            await self._wake_those_with_room()

    def _is_due(self, workload: Workload) -> bool:
        version, freed, again_at = self._known.setdefault(workload.uid, _Known()).judged
        return (
            version != workload.version
            or freed < self._cache.changes.last_freed
            or again_at <= self._informers.now()
        )

    async def _answer(self, workload: Workload) -> None:
        known, now = self._known[workload.uid], self._informers.now()
        known.first_seen = known.first_seen or now
        known.judged = workload.version, self._cache.changes.version, now + 1  # In case it fails.
        with isolated("checking a workload", workload.label):
            verdict = self._judge.judge(workload, known.first_seen)
            known.pod_sets = verdict.pod_sets
            if verdict.waiter:
                self._waiters.queued[verdict.waiter.key] = verdict.waiter
            else:
                self._waiters.queued.pop(stand_in_uid(workload, 0), None)
            version = self._cache.changes.version
            if verdict.victims and not await self._reclaim(workload, verdict):
                self._reservations.for_workload(workload.key, [], 0)
            elif written := await self._write(workload, verdict):
                # One that waits for its gated pods is looked at again with each tick.
                again_at = verdict.again_at if verdict.pod_sets else 0
                known.judged = written.version, version, again_at
                if verdict.state != "Pending":
                    known.first_seen = 0
                    self.tally[verdict.state] += 1

    async def _write(self, workload: Workload, verdict: Verdict) -> Workload | None:
        """Records the room first, so that no workload is Ready whose room a new leader would not know."""
        if verdict.state == "Retry":
            since = waiting_since(workload)
            return await self._send_back(workload, verdict.message, since, verdict.lacks_more_than_room)
        fields = {}
        if verdict.state == "Ready" and verdict.pod_sets:
            owner = owner_of(workload)
            is_read = workload.job.kind in ("JobSet", "MPIJob")
            manifest = await read_owner(self._informers.api, workload.namespace, owner) if is_read else None
            fields["podSetUpdates"] = pod_set_updates(workload, verdict.pod_sets, manifest)
        recorded = await self._writer.record_rooms(workload)
        return recorded and await self._writer.set_check(recorded, verdict.state, verdict.message, **fields)

    async def _send_back(
        self, workload: Workload, why: str, since: float, parks: bool = False
    ) -> Workload | None:
        now, after = self._informers.now(), self._cache.settings.reserve_after
        backoff = _FIRST_BACKOFF_SECONDS * 2 ** min(workload.check.get("retryCount", 0), 10)
        # It comes back in time for its reservation, and sooner if room appears.
        due_at = since + after if since + after > now else math.inf
        until = min(now + min(backoff, _LONGEST_BACKOFF_SECONDS), max(due_at, now + 2))
        # Kueue may stop borrowers at each try, so one that lacks more than room stays out until it has that.
        until = now + _PARKED_SECONDS if parks else until
        self._reservations.for_workload(workload.key, [], 0)
        self._woken_at = 0
        return await self._writer.send_back(workload, why, since, until)

    async def _finish_sending_back(self, workload: Workload) -> None:
        is_delayed = (
            workload.check.get("state") == "Retry" and (workload.requeue_at or 0) > self._informers.now()
        )
        if is_delayed and not workload.status.condition("Evicted"):
            with isolated("returning a workload's quota", workload.label):
                await self._writer.finish_sending_back(workload)

    async def _reclaim(self, workload: Workload, verdict: Verdict) -> bool:
        """Has the verdict's victims requeued, and returns whether any will go."""
        why = f"it borrows quota, and stands where {workload.label}, which is within its share, has to run"
        went = await requeue(self._writer, verdict.victims, why, partial(self._must_go, workload, verdict))
        if went:
            self._judge.sets[workload.uid] = self._judge.sets.get(workload.uid, 0) + 1
            self.tally["requeued"] += len(went)
            log.info("requeued", extra={"for": workload.label, "victims": [each.label for each in went]})
        return bool(went)

    async def _must_go(self, workload: Workload, verdict: Verdict) -> bool:
        """Whether, once this replica has caught up, it still leads and would choose the same victims."""
        await self._leader.refresh()
        for node in {each.allocation.node for each in self._workloads.rooms.get(workload.key, ())}:
            await self._informers.reread_node(node)
        current = self._workloads.items.get(workload.key)
        if not (self._leader.leads and current and current.holds_quota):
            return False
        again = self._judge.judge(current, 0).victims
        return {each.uid for each in again} == {each.uid for each in verdict.victims}

    async def _keep_up(self) -> None:
        """Renews, ends and records the workloads' reservations, and sends back those that did not start."""
        items = self._workloads.items
        uids = {each.uid for each in items.values()}
        self._known = {uid: known for uid, known in self._known.items() if uid in uids}
        self._judge.sets = {uid: sets for uid, sets in self._judge.sets.items() if uid in uids}
        for uid, group in list(self._waiters.queued.items()):
            workload = items.get(group.workload or ("", ""))
            if not (workload and workload.holds_quota and workload.check.get("state") == "Pending"):
                del self._waiters.queued[uid]
        for workload in self._not_started():
            with isolated("sending a workload back", workload.label):
                why = "its pods were not bound in time; see their events, and its job's"
                self.tally["Retry"] += bool(await self._send_back(workload, why, self._informers.now()))
        for key in [
            key for key in items if key in self._workloads.rooms or not self._workloads.is_recorded(key)
        ]:
            if workload := items.get(key):
                with isolated("recording a workload's room", workload.label):
                    self._renew(workload)
                    await self._writer.record_rooms(workload)

    def _renew(self, workload: Workload) -> None:
        """Keeps the room of pods that are made later, while those before them run."""
        settings, now, key = self._cache.settings, self._informers.now(), workload.key
        idle, bound = list(self._workloads.idle_rooms(key)), self._workloads.bound(key)
        rooms = self._workloads.rooms.get(key, [])
        have_come = not idle and len(bound) >= len(rooms)
        if rooms and (have_come or rooms[0].until <= now or not workload.holds_quota):
            self._reservations.for_workload(key, [], 0)
        elif idle and workload.admitted_at and idle[0].until < now + settings.gang_timeout / 2:
            until = min(now + settings.gang_timeout, workload.admitted_at + settings.reserve_for)
            if until >= idle[0].until + 1 and any(pod.has_started for pod in bound):
                self._reservations.for_workload(key, [each.allocation for each in rooms], until)

    def _not_started(self) -> list[Workload]:
        """The admitted workloads with no pod bound, whose pods have waited too long or were never made."""
        cache, found = self._cache, dict[str, Workload]()
        overdue = self._informers.now() - cache.settings.gang_timeout
        awaited = {(pod.namespace, pod.workload.name) for pod in cache.waiting.values() if pod.workload}
        for pod in cache.waiting.values():
            if pod.workload and pod.workload.name and pod.created < overdue and not pod.host.is_gated:
                workload, gang = self._workloads.of(pod), cache.gangs.get(pod.gang.key) if pod.gang else None
                own = cache.reservations.active.get(pod.uid)
                if (
                    workload
                    and not (own and own.purpose != Purpose.WAITER)
                    and not (gang and len(gang.waiting) < gang.missing)
                ):
                    found[workload.uid] = workload
        for key, rooms in self._workloads.rooms.items():
            if (
                rooms[0].until <= self._informers.now()
                and key not in awaited
                and not self._workloads.has_had_pods(key)
            ):
                found[self._workloads.items[key].uid] = self._workloads.items[key]
        # Kueue stops bare pods by deleting them, and nothing would make them again.
        return [
            each
            for each in found.values()
            if each.check.get("podSetUpdates") and each.admitted_at and each.job.kind != "Pod"
            if not self._workloads.bound(each.key)
        ]

    async def _wake_those_with_room(self) -> None:
        """Ends the backoff of the workloads that fit now, and of no more than fit together."""
        if self._woken_at >= max(self._cache.changes.last_freed, 1) or self._informers.now() < self._wake_at:
            return
        started, self._woken_at = time.process_time(), self._cache.changes.version
        simulation, fitting, unfit = self._informers.simulation(), [], set[object]()
        waiting = filter(is_backing_off, self._workloads.items.values())
        for workload in sorted(waiting, key=lambda each: (-each.spec.priority, waiting_since(each))):
            known = self._known.setdefault(workload.uid, _Known())
            with suppress(InputError):
                known.pod_sets = known.pod_sets or read_pod_sets(workload, self._cache)
            pod_sets = known.pod_sets or []
            likeness = workload.namespace, *(each.likeness for each in pod_sets)
            is_parked = (workload.requeue_at or 0) > self._informers.now() + 2 * _LONGEST_BACKOFF_SECONDS
            may_reclaim = is_parked and not self._judge.lack_beside_room(pod_sets)
            may_fit = pod_sets and likeness not in unfit
            if may_reclaim or (may_fit and self._judge.has_room(simulation, workload, pod_sets)):
                fitting.append(workload)
            else:
                unfit.add(likeness)
        self._wake_at = self._informers.now() + (time.process_time() - started) / _SHARE_OF_TIME
        if fitting:
            # These may find no quota, and then others must get their chance at the room.
            self._woken_at, self._wake_at = 0, self._wake_at + 1
            await asyncio.gather(*map(self._writer.end_backoff, fitting))
