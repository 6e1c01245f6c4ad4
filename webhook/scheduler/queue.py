"""The pods that were refused, which are woken when room appears.

kube-scheduler retries as soon as it sees a deletion, often before our own watch has. Nothing would
then make it try again for minutes. And it retries in the order of back-off, whatever the priority.
"""

import asyncio
import logging
import math
from collections.abc import Iterable
from operator import attrgetter
from weakref import WeakValueDictionary

from msgspec import Struct, field

from webhook.filter.assign import Effort
from webhook.filter.group import place_group
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.kube.api import ApiError
from webhook.kube.mirror import Mirror
from webhook.kube.pods import touch_pod
from webhook.model.booking import Booking
from webhook.model.demand import Applicant
from webhook.model.gang import Gang
from webhook.model.group import Group, alone
from webhook.scheduler.gangs import Gangs

_SWEEP_SECONDS = 0.1
# The first few take the room; the rest are looked at again in the next sweep.
_WAKES_PER_SWEEP = 16
_PODS_BETWEEN_PAUSES = 100
_RETRY_SECONDS = 1
_KEPT_SECONDS = 60  # The longest back-off, as the chart sets it.
_OWN_RETRY_SECONDS = 3  # The time that kube-scheduler gets to try a new node by itself.

log = logging.getLogger(__name__)


class Refused(Struct):
    applicant: Applicant
    pod_version: int
    offered: frozenset[str]
    version: int  # Of the ledger, when the pod last did not fit.
    reason: str
    by_quota: bool = False
    wake_at: float = math.inf  # Whether or not room has appeared.
    woken: bool = False  # Since it was last refused.
    had_room: bool = False  # Likewise. If it did not come for that, it may never.
    lacked_members: bool = False

    @property
    def order(self) -> tuple[int, float]:
        return -self.applicant.priority, self.applicant.created


class _Look(Struct):
    """One look through the queue, in its order."""

    effort: Effort = field(default_factory=Effort)
    judged: set[str] = set()  # Members of the gangs that it has passed.
    no_room: dict[object, int] = {}  # The ledger's version when such a pod did not fit.


class Queue:
    def __init__(self, mirror: Mirror, gangs: Gangs) -> None:
        self._gangs = gangs
        self._mirror, self._ledger = mirror, mirror.ledger
        self.refused: dict[str, Refused] = {}
        self._offers: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()
        self._kept_above = 0, 0  # At which gain, and above which priority, room was last kept.

    def add(self, entry: Refused) -> bool:
        """True if the reason is news."""
        # Thousands of waiting pods are offered the same thousands of nodes, and share one set.
        shared = self._offers.setdefault(hash(entry.offered), entry.offered)
        entry.offered = shared if shared == entry.offered else entry.offered
        earlier = self.refused.get(entry.applicant.uid)
        self.refused[entry.applicant.uid] = entry
        return earlier is None or earlier.reason != entry.reason

    def wake(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if entry := self.refused.get(uid):
                entry.wake_at = 0

    def keep_room_above(self, priority: int) -> None:
        """Room that has appeared goes to the waiting pods of higher priority, before this one can take it."""
        ledger, look = self._ledger, _Look()
        gain = ledger.changes.last_gain
        if self._kept_above[0] == gain and self._kept_above[1] <= priority:
            return
        self._kept_above = gain, priority
        above = [each for each in self.refused.values() if each.applicant.priority > priority]
        for entry in sorted(above, key=attrgetter("order")):
            pod = entry.applicant
            is_due = entry.version < gain and not entry.had_room and pod.uid not in ledger.bookings.active
            if is_due and pod.uid in ledger.waiting and self._fits_now(entry, look):
                self._keep_room(entry)

    def _keep_room(self, entry: Refused) -> None:
        gang, pod = self._gangs.gang_of(entry.applicant), entry.applicant
        group = self._gangs.group_of(gang, pod) if gang else alone(pod, entry.offered)
        entry.wake_at = 0
        if not isinstance(group, Group):
            return
        until = int(self._mirror.now() + _KEPT_SECONDS)
        for seat in place_group(self._mirror.simulation().as_seen_by(group), group):
            if member := self.refused.get(seat.holding.uid):
                member.had_room = True
                self._ledger.bookings.put(
                    seat.holding.uid, Booking(seat.holding, "turn", until, since=group.since)
                )

    async def run(self) -> None:
        await self._mirror.until(lambda: self._mirror.unsynced is None)
        # An earlier process may have refused these, for a booking that died with that process.
        for uid, applicant in self._ledger.waiting.items():
            if applicant.scheduler == self._ledger.settings.scheduler_name:
                self.refused.setdefault(uid, Refused(applicant, 0, frozenset(), 0, "", wake_at=0))
        self._ledger.opened.clear()
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await self.sweep()

    async def sweep(self) -> None:
        ledger, look = self._ledger, _Look()
        for uid in self.refused.keys() - ledger.waiting.keys():
            if self.refused[uid].pod_version <= self._mirror.pods_version:
                del self.refused[uid]
        self._offer_opened_nodes()
        gain, now = ledger.changes.last_gain, self._mirror.now()
        due = [
            each
            for each in self.refused.values()
            if not each.woken and (each.wake_at <= now or each.version < gain)
        ]
        due.sort(key=attrgetter("order"))
        waking = [entry for entry in due if entry.wake_at <= now]
        most = len(waking) + _WAKES_PER_SWEEP
        for number, entry in enumerate((each for each in due if each.wake_at > now), 1):
            judged = len(look.judged)
            if self._fits_now(entry, look):
                waking.append(entry)
                if len(waking) == most:
                    break
            if len(look.judged) > judged or number % _PODS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        await asyncio.gather(*map(self._wake, waking))

    def _offer_opened_nodes(self) -> None:
        """kube-scheduler 1.30 does not retry a pod for a node that lacks a resource it was told to ignore."""
        ledger, settled = self._ledger, self._mirror.now() - _OWN_RETRY_SECONDS
        opened = {node for node, at in ledger.opened.items() if at <= settled}
        for node in opened:
            del ledger.opened[node]
        for uid, pod in ledger.waiting.items() if opened else ():
            booking, entry = ledger.bookings.get(uid), self.refused.get(uid)
            is_under_way = uid in ledger.being_bound or (booking and booking.purpose == "binding")
            if pod.scheduler != ledger.settings.scheduler_name or is_under_way:
                continue
            if unoffered := (opened & ledger.nodes_for(pod.host)) - (entry.offered if entry else frozenset()):
                group = alone(pod, unoffered)
                if not pod.host.is_gated and place_group(self._mirror.simulation().as_seen_by(group), group):
                    self.refused.setdefault(uid, Refused(pod, 0, frozenset(), 0, "")).wake_at = 0

    def _fits_now(self, entry: Refused, look: _Look) -> bool:
        """If not, the pod is left alone until more room appears."""
        pod, version = entry.applicant, self._ledger.changes.version
        if gang := self._gangs.gang_of(pod):
            if self._gang_has_room(gang, entry, look.judged):
                return True
            entry.version = version
            return False
        # A backlog is mostly of like pods, and room that is not there for one is not for a younger one.
        kind = pod.demand, pod.host, pod.namespace, pod.traits, entry.offered, entry.version, entry.by_quota
        if kind not in look.no_room and self._has_room(entry, look.effort):
            return True
        entry.version = look.no_room.setdefault(kind, version)
        return False

    def _gang_has_room(self, gang: Gang, entry: Refused, judged: set[str]) -> bool:
        """One member is woken, and its filter call plans for the others."""
        uid = entry.applicant.uid
        if uid in judged or uid in self._gangs.launches.of_pod:
            return False
        group = self._gangs.group_of(gang, entry.applicant)
        if not isinstance(group, Group):
            entry.wake_at = group.until
            judged.update(pod.uid for pod in gang.waiting if len(gang.waiting) <= gang.missing)
            return False
        judged.update(pod.uid for pod in group.present)
        if entry.lacked_members and len(group.present) < len(group.members):
            return True  # The absent members' shape has been read since, so the reason has changed.
        return bool(place_group(self._mirror.simulation().as_seen_by(group), group))

    def _has_room(self, entry: Refused, effort: Effort) -> bool:
        ledger, rankings = self._ledger, self._mirror.rankings
        changed = None if entry.by_quota else ledger.changes.since(entry.version)
        nodes = entry.offered if changed is None else entry.offered.intersection(changed)
        if nodes:
            # A look at a few nodes must not push the filter's rankings out.
            if changed is not None and not rankings.remembers(entry.applicant.demand):
                rankings = Rankings(ledger)
            group = alone(entry.applicant, nodes, vouched=True)
            # Where the search was cut short, the filter gets to decide.
            if place_group(Simulation(rankings, effort).as_seen_by(group), group) or effort.steps_left <= 0:
                return True
        return False

    async def _wake(self, entry: Refused) -> None:
        pod = entry.applicant
        if self.refused.get(pod.uid) is not entry:
            return
        try:
            await touch_pod(self._mirror.api, pod.namespace, pod.name, pod.uid)
            entry.woken = True
        except ApiError as error:
            log.debug("pod not woken", extra={"pod": pod.label, "cause": str(error)})
            await asyncio.sleep(_RETRY_SECONDS)
