"""The pods that were refused, which are woken when room appears.

kube-scheduler retries as soon as it sees a deletion, often before our own watch has. Nothing would
then make it try again for minutes. And it retries in the order of back-off, whatever the priority.
"""

import asyncio
import logging
import math
from collections.abc import Iterable, Set
from operator import attrgetter
from weakref import WeakValueDictionary

from msgspec import Struct, field

from webhook.filter.assign import SearchBudget
from webhook.filter.placing import place_group
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.kube.api import ApiError
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.kube.pods import patch_pod, touch_pod
from webhook.model.demand import PendingPod
from webhook.model.gang import Gang
from webhook.model.group import Group, alone
from webhook.scheduler.gang.planner import GangPlanner, Wait
from webhook.scheduler.reservations import Reservations
from webhook.wire import keys

_SWEEP_SECONDS = 0.1
# The first few take the room; the rest are looked at again in the next sweep.
_WAKES_PER_SWEEP = 16
_PODS_BETWEEN_PAUSES = 100
_RETRY_SECONDS = 1
# While a gang is being made, each member changes the count that the others were told, so they are told late.
_NEW_MEMBER_SECONDS = 3
_OWN_RETRY_SECONDS = 3  # The time that kube-scheduler gets to try a new node by itself.

log = logging.getLogger(__name__)


class _Request:
    """Stands for all the refused pods that ask for the same, and is far quicker to compare than they are."""


class Refused(Struct):
    pod: PendingPod
    pod_version: int
    offered: frozenset[str]
    version: int  # Of the cache, when the pod last did not fit.
    reason: str
    by_quota: bool = False
    wake_at: float = math.inf  # Whether or not room has appeared.
    woken: bool = False  # Since it was last refused.
    had_room: bool = False  # Likewise. If it did not come for that, it may never.
    lacked_members: bool = False  # Or was told anything else than that its gang has no room.
    request: _Request = field(default_factory=_Request)

    @property
    def order(self) -> tuple[int, float]:
        return -self.pod.priority, self.pod.created


class _Sweep(Struct):
    """What one pass through the queue has found so far."""

    search_budget: SearchBudget = field(default_factory=SearchBudget)
    judged: dict[str, Group | Wait] = {}  # For each member of the gangs that it has passed, by UID.
    no_room: dict[object, int] = {}  # The cache's version when such a pod did not fit.


class Queue:
    def __init__(self, informers: Informers, gangs: GangPlanner, reservations: Reservations) -> None:
        self._gangs, self._reservations = gangs, reservations
        self._informers, self._cache = informers, informers.cache
        self.refused: dict[str, Refused] = {}
        self._offers: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()
        self._requests: WeakValueDictionary[object, _Request] = WeakValueDictionary()
        self._reserved_above = 0, 0  # At which version, and above which priority, it last reserved.

    def add(self, entry: Refused) -> bool:
        """Notes a refused pod, and returns whether its reason is new."""
        # Thousands of waiting pods are offered the same thousands of nodes, and share one set.
        shared = self._offers.setdefault(hash(entry.offered), entry.offered)
        entry.offered = shared if shared == entry.offered else entry.offered
        pod = entry.pod
        asked = pod.demand, pod.host, pod.namespace, pod.scopes, entry.offered, entry.by_quota
        entry.request = self._requests.setdefault(asked, entry.request)
        earlier = self.refused.get(pod.uid)
        self.refused[pod.uid] = entry
        return earlier is None or earlier.reason != entry.reason

    def add_nodes(self, pod: PendingPod, nodes: Set[str]) -> None:
        """Has a pod woken when its devices fit on these nodes too, which kube-scheduler did not offer."""
        entry, version = self.refused.get(pod.uid), self._cache.changes.version
        entry = entry or Refused(pod, 0, frozenset(), version, "")
        offered = entry.offered.union(nodes)
        self.add(Refused(pod, 0, offered, version, entry.reason, entry.by_quota, entry.wake_at))

    def wake(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if entry := self.refused.get(uid):
                entry.wake_at = 0

    def reserve_above(self, priority: int) -> None:
        """Reserves freed room for refused pods above this priority, before the pod in hand can take it."""
        cache, sweep = self._cache, _Sweep()
        freed = cache.changes.last_freed
        if self._reserved_above[0] == freed and self._reserved_above[1] <= priority:
            return
        self._reserved_above = freed, priority
        above = [each for each in self.refused.values() if each.pod.priority > priority]
        tried: set[str] = set()
        for entry in sorted(above, key=attrgetter("order")):
            pod = entry.pod
            key = pod.gang.key if pod.gang else pod.uid
            if entry.had_room or pod.uid in cache.reservations.active or pod.uid not in cache.waiting:
                continue
            if entry.version < freed and self._fits_now(entry, sweep):
                gang, entry.wake_at = self._gangs.gang_of(pod), 0
                self._reserve(self._gangs.group_of(gang, pod) if gang else alone(pod, entry.offered))
            elif key not in tried and self._fits_unoffered(pod, cache.opened.keys()):
                tried.add(key)
                self._reserve(self._gangs.widest_group(pod, entry.offered, "reservation"))

    def _reserve(self, group: Group | Wait | None) -> None:
        if not isinstance(group, Group):
            return
        if candidates := place_group(self._informers.simulation().as_seen_by(group), group):
            self._reservations.for_priority(group, candidates, self._informers.now())
            for member in filter(None, (self.refused.get(each.uid) for each in group.present)):
                member.had_room = True

    async def run(self) -> None:
        await self._informers.until(lambda: self._informers.unsynced is None)
        # An earlier process may have refused these, for a reservation that died with that process.
        for uid, pending in self._cache.waiting.items():
            if pending.scheduler == self._cache.settings.scheduler_name:
                self.refused.setdefault(uid, Refused(pending, 0, frozenset(), 0, "", wake_at=0))
        self._cache.opened.clear()
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            with isolated("waking pods"):
                await self.sweep()

    async def sweep(self) -> None:
        cache, sweep = self._cache, _Sweep()
        for uid in self.refused.keys() - cache.waiting.keys():
            if self.refused[uid].pod_version <= self._informers.pods_version:
                del self.refused[uid]
        self._offer_opened_nodes()
        freed, now = cache.changes.last_freed, self._informers.now()
        due = [
            each
            for each in self.refused.values()
            if not each.woken and (each.wake_at <= now or each.version < freed)
        ]
        due.sort(key=attrgetter("order"))
        waking = [entry for entry in due if entry.wake_at <= now]
        most = len(waking) + _WAKES_PER_SWEEP
        for number, entry in enumerate((each for each in due if each.wake_at > now), 1):
            judged = len(sweep.judged)
            if self._fits_now(entry, sweep):
                waking.append(entry)
                if len(waking) == most:
                    break
            if len(sweep.judged) > judged or number % _PODS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        await asyncio.gather(*map(self._wake, waking))
        # Nothing else on a pod says when its gates were lifted, and the reports and a new leader must know.
        for uid in list(cache.ungated.keys() & self.refused.keys())[:_WAKES_PER_SWEEP]:
            pod, at = self.refused[uid].pod, {keys.UNGATED_AT: str(int(cache.ungated.get(uid, now)))}
            if written := await patch_pod(
                self._informers.api, pod.namespace, pod.name, uid, {"annotations": at}
            ):
                self._informers.adopt(written)

    def _offer_opened_nodes(self) -> None:
        """Wakes the pods that fit a new node, since kube-scheduler 1.30 does not retry them for it."""
        cache, settled = self._cache, self._informers.now() - _OWN_RETRY_SECONDS
        opened = {node for node, at in cache.opened.items() if at <= settled}
        for node in opened:
            del cache.opened[node]
        for uid, pod in cache.waiting.items() if opened else ():
            is_under_way = uid in cache.being_bound or self._reservations.binding_of(uid)
            is_tried = pod.scheduler == cache.settings.scheduler_name and not pod.host.is_gated
            if is_tried and not is_under_way and self._fits_unoffered(pod, opened):
                self.refused.setdefault(uid, Refused(pod, 0, frozenset(), 0, "")).wake_at = 0

    def _fits_unoffered(self, pod: PendingPod, nodes: Set[str]) -> bool:
        """Whether a pod fits one of these nodes that kube-scheduler did not offer when it last tried it."""
        entry = self.refused.get(pod.uid)
        unoffered = nodes and (nodes & self._cache.nodes_for(pod)) - (entry.offered if entry else frozenset())
        if not unoffered:
            return False
        group = alone(pod, unoffered)
        return bool(place_group(self._informers.simulation().as_seen_by(group), group))

    def _fits_now(self, entry: Refused, sweep: _Sweep) -> bool:
        """Whether a refused pod has room now. If not, it is passed over until more room is freed."""
        pod, version, has_room = entry.pod, self._cache.changes.version, False
        # A backlog is mostly of like pods, and room that is not there for one is not for a younger one.
        kind = entry.request, entry.version
        gang = self._gangs.gang_of(pod)
        if gang or kind not in sweep.no_room:
            with isolated("judging a refused pod", pod.label):
                has_room = (
                    self._gang_has_room(gang, entry, sweep.judged)
                    if gang
                    else self._has_room(entry, sweep.search_budget)
                )
        if not has_room:
            entry.version = version if gang else sweep.no_room.setdefault(kind, version)
        return has_room

    def _gang_has_room(self, gang: Gang, entry: Refused, judged: dict[str, Group | Wait]) -> bool:
        """Whether to wake a member: to plan for its gang, or because what it was told is no longer true."""
        uid = entry.pod.uid
        if uid in self._gangs.permits.of_pod:
            return False
        if is_first := uid not in judged:
            judged[uid] = group = self._gangs.group_of(gang, entry.pod)
            alike = (
                group.present
                if isinstance(group, Group)
                else gang.waiting * (len(gang.waiting) <= gang.missing)
            )
            judged.update((pod.uid, group) for pod in alike)
        if isinstance(group := judged[uid], Wait):
            entry.wake_at = group.until if is_first else entry.wake_at
            if group.why != entry.reason and gang.waiting:
                settled = max(pod.created for pod in gang.waiting) + _NEW_MEMBER_SECONDS
                entry.wake_at = min(entry.wake_at, settled)
            return False
        return entry.lacked_members or (
            is_first and bool(place_group(self._informers.simulation().as_seen_by(group), group))
        )

    def _has_room(self, entry: Refused, search_budget: SearchBudget) -> bool:
        cache, rankings = self._cache, self._informers.rankings
        changed = None if entry.by_quota else cache.changes.since(entry.version)
        nodes = entry.offered if changed is None else entry.offered.intersection(changed)
        if nodes:
            # A look at a few nodes must not push the filter's rankings out.
            if changed is not None and not rankings.remembers(entry.pod):
                rankings = Rankings(cache)
            group = alone(entry.pod, nodes, passed_filters=True)
            # Where the search was cut short, the filter gets to decide.
            if (
                place_group(Simulation(rankings, search_budget).as_seen_by(group), group)
                or search_budget.steps_left <= 0
            ):
                return True
        return False

    async def _wake(self, entry: Refused) -> None:
        pod = entry.pod
        if self.refused.get(pod.uid) is not entry:
            return
        try:
            await touch_pod(self._informers.api, pod.namespace, pod.name, pod.uid)
            entry.woken = True
        except ApiError as error:
            log.debug("pod not woken", extra={"pod": pod.label, "cause": str(error)})
            await asyncio.sleep(_RETRY_SECONDS)
