"""Carries preemption out. The nomination is on the preemptor before any eviction, so it outlives us."""

import asyncio
import logging
from collections import Counter
from functools import partial

from webhook.filter.placing import Candidate, place_group
from webhook.kube.api import ApiError
from webhook.kube.events import Events
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.model.group import Group
from webhook.model.reservation import Purpose
from webhook.model.text import counted
from webhook.planning.host_preemption import HostPreemption
from webhook.planning.preemption import may_preempt, plan_preemption, to_evict
from webhook.planning.victims import Budget, Victims, within
from webhook.scheduler.eviction import disruption_budgets, evict, refused
from webhook.scheduler.records import Nominations, Records

_MOST_PLANS = 16
_RETRY_SECONDS = 2
# If so many sets of victims have not let a pod start, something that is not judged here stands in its way.
_MOST_SETS = 3
_NOMINATING_SECONDS = 2  # By then the pod shows the node that kube-scheduler has nominated.

log = logging.getLogger(__name__)


class Preemptor:
    def __init__(self, informers: Informers, records: Records, events: Events) -> None:
        self._informers, self._cache, self._api = informers, informers.cache, informers.api
        self._records = records
        self._events = events
        self._queue: dict[str, Group] = {}
        self._queued = asyncio.Event()
        self._sets: Counter[str] = Counter()  # Of victims that have been evicted, by the group's key.
        self._left_to_kube_scheduler: dict[str, float] = {}  # Until when, by UID.
        self.tally: Counter[str] = Counter()

    def consider(self, group: Group) -> None:
        if may_preempt(self._informers.simulation(), group):
            self._queue[group.key] = group
            self._queued.set()

    def nodes_for_kube_scheduler(self, proposal: HostPreemption) -> list[str]:
        """Where kube-scheduler may evict the victims that it chose for a lone pod, so that not both evict."""
        uid, now = proposal.pod.uid, self._informers.now()
        if (own := self._cache.reservations.active.get(uid)) and own.purpose == Purpose.NOMINATION:
            return []
        if nodes := proposal.useful_nodes(self._informers.simulation(), now):
            standing = {each: until for each, until in self._left_to_kube_scheduler.items() if until > now}
            self._left_to_kube_scheduler = standing | {uid: now + _NOMINATING_SECONDS}
        return nodes

    def take_over_from_kube_scheduler(self, uid: str) -> None:
        """Allows evicting for a pod again, since kube-scheduler's victims have ended and were not enough."""
        self._left_to_kube_scheduler.pop(uid, None)

    async def run(self) -> None:
        """Takes one group at a time, highest priority first, so that two never count on the same victims."""
        while True:
            await self._queued.wait()
            group = self._queue.pop(max(self._queue, key=lambda key: self._queue[key].priority))
            with isolated("preemption", group.label):
                await self._try(group)
            if not self._queue:
                self._queued.clear()
            await asyncio.sleep(0)

    async def _try(self, group: Group) -> None:
        try:
            await self.preempt(group)
        except ApiError as error:
            self.tally["failed"] += 1
            if error.status != 403:
                self._queue.setdefault(group.key, group)
            await asyncio.sleep(_RETRY_SECONDS)
            raise

    async def preempt(self, group: Group) -> None:
        earlier = self._records.nominations(group)
        if any(earlier.values()) and await self._finish(group, earlier):
            return
        candidates = await self._plan(group)
        if to_evict(candidates) and self._sets[group.key] >= _MOST_SETS:
            message = f"{_MOST_SETS} sets of pods were evicted for it, and it did not start; no more will be"
            self._events.record(group.members[0].pod, "PreemptionStopped", message, warning=True, once=True)
            candidates = []
        if not candidates:
            if any(earlier.values()) and not self._has_room(group):
                await self._records.nominate(group, earlier, [])
            return
        version = await self._records.nominate(group, earlier, candidates)
        if version is None or not (victims := to_evict(candidates)):
            return
        nodes = {each.allocation.node for each in candidates}
        if await self._evict(group, victims, nodes, version):
            self.tally["started"] += 1
            self._sets = Counter(
                {key: sets for key, sets in self._sets.items() if key in self._cache.waiting}
            )
            self._sets[group.key] += 1
        else:
            await self._records.nominate(group, self._records.nominations(group), [])

    async def _finish(self, group: Group, nominations: Nominations) -> bool:
        """Sees an earlier set of victims through. Returns True while no other set may be started."""
        bound, made = self._cache.bound, list(filter(None, nominations.values()))
        uids = [uid for each in made for uid in each.victims]
        for node in {bound[uid].node for uid in uids if uid in bound and bound[uid].ends_by is None}:
            await self._informers.reread_node(node)
        present = [bound[uid] for uid in uids if uid in bound]
        remaining = [victim for victim in present if victim.ends_by is None]
        stands = all(each and each.until > self._informers.now() for each in nominations.values())
        nodes = {each.allocation.node for each in made}
        if remaining and stands and await self._evict(group, remaining, nodes, 0):
            return True
        return len(remaining) < len(present)

    async def _plan(self, group: Group) -> list[Candidate]:
        """A plan that the disruption budgets allow, and whose every eviction has passed a dry run."""
        budgets: list[Budget] = []
        asked: set[str] = set()
        for _ in range(_MOST_PLANS):
            if self._has_room(group):
                return []
            simulation = self._informers.simulation().as_seen_by(group)
            candidates = plan_preemption(simulation, group, self._informers.now(), budgets)
            if not candidates:
                break
            victims = to_evict(candidates)
            for namespace in {victim.namespace for victim in victims} - asked:
                budgets += await disruption_budgets(self._api, namespace)
                asked.add(namespace)
            if within(victims, budgets):
                if not (protected := await refused(self._api, victims)):
                    return candidates
                budgets.append(Budget(protected, 0))
        self.tally["blocked"] += bool(budgets)
        return []

    def _has_room(self, group: Group) -> bool:
        for member in group.members:
            own = self._cache.reservations.active.get(member.pod.uid)
            if member.pod.uid in self._cache.bound or (own and own.purpose == Purpose.BINDING):
                return True
        return bool(place_group(self._informers.simulation().as_seen_by(group), group))

    async def _must_go(self, group: Group, victims: Victims, nodes: set[str], version: int) -> bool:
        """Whether, once the cache has that pod version, these victims are enough and all needed."""
        for node in nodes:
            await self._informers.catch_up(version, node, group.members[0].pod.namespace)
        if self._has_room(group) or self._informers.now() < self._left_to_kube_scheduler.get(group.key, 0):
            return False
        chosen = {victim.uid for victim in victims}
        others = Budget(frozenset(uid for node in nodes for uid in self._cache.allocations(node)) - chosen, 0)
        group = group.narrowed(nodes)
        simulation = self._informers.simulation().as_seen_by(group)
        again = plan_preemption(simulation, group, self._informers.now(), [others])
        return {victim.uid for victim in to_evict(again)} == chosen

    async def _evict(self, group: Group, victims: Victims, nodes: set[str], version: int) -> bool:
        """Evicts the victims if they must still go, and returns whether any went."""
        result = await evict(self._api, victims, partial(self._must_go, group, victims, nodes, version))
        self.tally.update(evictions=len(result.evicted), blocked=bool(result.protected))
        for victim in result.evicted:
            displaced = f"displaced from {victim.node} by {group.label}, of priority {group.priority}"
            self._events.record(victim, "Preempted", displaced, warning=True)
        if labels := [victim.label for victim in result.evicted]:
            where = ", ".join(dict.fromkeys(victim.node for victim in result.evicted))
            log.info("preempted", extra={"pod": group.label, "node": where, "victims": labels})
            message = f"displacing {counted(len(labels), 'pod')} from {where}: {', '.join(labels)}"
            if result.protected:
                message += f"; a disruption budget now protects {counted(len(result.protected), 'other')}"
            self._events.record(group.members[0].pod, "Preempting", message)
        if result.error:
            raise result.error
        return bool(labels)
