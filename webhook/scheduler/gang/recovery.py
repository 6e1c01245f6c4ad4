"""Reserves room for the rest of a partial gang, and reports or evicts a gang that stays partial."""

import logging
from collections import Counter
from functools import partial

from msgspec import Struct

from webhook.filter.members import group_for
from webhook.filter.placing import place_group
from webhook.kube.events import Events, PodIdentity
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.kube.pods import touch_pod
from webhook.kube.workloads import WorkloadWriter
from webhook.model.gang import Gang
from webhook.model.group import Group
from webhook.model.reservation import Purpose
from webhook.scheduler.eviction import Eviction, evict, requeue
from webhook.scheduler.gang.owners import Owners
from webhook.scheduler.gang.planner import GangPlanner
from webhook.scheduler.leader import Leader
from webhook.scheduler.reservations import Reservations

_RETRY_SECONDS = 5
_LONGEST_RETRY_SECONDS = 30
_ECHO_SECONDS = 2

log = logging.getLogger(__name__)


class _Partial(Struct):
    progressed: float  # When the gang last got further.
    seen: float  # When this process saw that.
    version: int = -1  # Of the cache, when room for the members not made yet was last looked for.
    told: str = ""  # The last event's words.
    retry_at: float = 0
    tries: int = 0
    is_half_evicted: bool = False


class Recovery:
    def __init__(
        self,
        informers: Informers,
        reservations: Reservations,
        gangs: GangPlanner,
        owners: Owners,
        leader: Leader,
        events: Events,
    ) -> None:
        self._informers, self._cache = informers, informers.cache
        self._reservations, self._gangs, self._owners = reservations, gangs, owners
        self._leader, self._events = leader, events
        self._partial: dict[str, _Partial] = {}
        self._has_filtered = False
        self.tally: Counter[str] = Counter()

    def before_first_filter(self) -> None:
        """Reserves for members that were lost while no scheduler ran, before older pods take their room."""
        cache, is_first, self._has_filtered = self._cache, not self._has_filtered, True
        for gang in cache.gangs.all() if is_first else ():
            is_planned = cache.missing.of(gang.key) or any(
                pod.uid in cache.reservations.active for pod in gang.waiting
            )
            if gang.waiting and gang.partial_since() is not None and not is_planned:
                with isolated("reserving for a partial gang", gang.label):
                    group = group_for(gang, None, cache, cache.nodes_for)
                    if isinstance(group, Group):
                        candidates = place_group(self._informers.simulation().as_seen_by(group), group)
                        until = self._informers.now() + cache.settings.gang_timeout
                        self._reservations.for_waiting_members(gang.key, candidates, until)

    async def review(self) -> None:
        earlier, self._partial = self._partial, {}
        for gang in self._cache.gangs.all():
            if gang.is_ours and (progressed := gang.partial_since()) is not None:
                known = earlier.get(gang.key)
                # The replacements of evicted members are no progress.
                stands = known is not None and (known.progressed == progressed or known.is_half_evicted)
                self._partial[gang.key] = (
                    known if known and stands else _Partial(progressed, self._informers.now())
                )
        for key, state in self._partial.items():
            if (current := self._cache.gangs.get(key)) and current.partial_since() is not None:
                with isolated("seeing to a partial gang", current.label):
                    await self._see_to(current, state)

    async def _see_to(self, gang: Gang, state: _Partial) -> None:
        now, settings = self._informers.now(), self._cache.settings
        timeout = gang.patience(settings)
        if now < state.seen + timeout:
            if now < state.progressed + timeout and state.version < self._cache.changes.last_freed:
                self._reserve_for_absent(gang, state.progressed + timeout)
                state.version = self._cache.changes.version
        elif now >= state.retry_at and not self._gangs.permits.nodes(gang.key):
            state.retry_at = now + min(_RETRY_SECONDS * 2**state.tries, _LONGEST_RETRY_SECONDS)
            state.tries = min(state.tries + 1, 8)
            self._reservations.release_missing(gang.key, Purpose.MISSING_MEMBER)
            result = Eviction()
            try:
                if settings.evict_partial_gangs and gang.waiting:
                    result = await self._evict(gang)
                    state.is_half_evicted |= bool(result.evicted and (result.protected or result.error))
            finally:
                self._report(gang, state, result)

    async def _evict(self, gang: Gang) -> Eviction:
        """Evicts the gang's bound members, through Kueue if it has admitted them under npugate's check."""
        is_stuck = partial(self._is_stuck, gang)
        workloads = {
            each.key: each for each in map(self._cache.workloads.of, gang.bound) if each and each.check
        }
        if not workloads:
            await self._owners.read(gang)
            if self._owners.would_fail_a_job(gang):
                return Eviction(spared_for="their Job has too few retries left, and would fail")
            return await evict(self._informers.api, gang.bound, is_stuck)
        why = f"its gang has only {len(gang.bound)} of {gang.size} members bound, and no room for the rest"
        went = await requeue(WorkloadWriter(self._informers), list(workloads.values()), why, is_stuck)
        return Eviction(gang.bound if len(went) == len(workloads) else [])

    def _reserve_for_absent(self, gang: Gang, until: float) -> None:
        if gang.waiting or self._cache.missing.of(gang.key):
            return
        template = self._owners.template_of_absent(gang)
        group = template and group_for(gang, None, self._cache, lambda _: None, template=template)
        if isinstance(group, Group):
            candidates = place_group(self._informers.simulation().as_seen_by(group), group)
            self._reservations.for_absent(group, candidates, Purpose.MISSING_MEMBER, until)

    async def _is_stuck(self, gang: Gang) -> bool:
        """Whether, once this replica has caught up, it still leads and the gang still cannot be completed."""
        informers, first = self._informers, gang.waiting[0]
        await self._leader.refresh()
        await self._owners.read(gang)
        written = await touch_pod(informers.api, first.namespace, first.name, first.uid)
        if not written or not await informers.until(
            lambda: informers.pods_version >= written.version, _ECHO_SECONDS
        ):
            return False
        now = self._cache.gangs.get(gang.key)
        if not (self._leader.leads and informers.current and now and now.waiting and now.partial_since()):
            return False
        own = filter(None, (self._cache.reservations.active.get(pod.uid) for pod in now.waiting))
        if [pod.uid for pod in now.bound] != [pod.uid for pod in gang.bound] or any(
            each.purpose != Purpose.WAITER for each in own
        ):
            return False
        group = self._gangs.group_of(now, now.waiting[0])
        return not (isinstance(group, Group) and place_group(informers.simulation().as_seen_by(group), group))

    def _report(self, gang: Gang, state: _Partial, result: Eviction) -> None:
        """Says what was done with a gang that stayed partial, unless that was said last time."""
        count = f"{len(gang.bound)} of {gang.size} members bound"
        message = f"gang {gang.name} has only {count}, so {_outcome(gang, result)}"
        if message == state.told or (state.told and result == Eviction()):
            return
        self.tally["partial"] += not state.told
        state.told = message
        log.warning("gang left partial", extra={"gang": gang.label, "outcome": message})
        told: list[PodIdentity] = [*gang.waiting[:1], *(result.evicted or gang.bound[:1])]
        for pod in told:
            self._events.record(pod, "GangPartial", message, warning=True)


def _outcome(gang: Gang, result: Eviction) -> str:
    if result.spared_for:
        return f"they would be evicted, but {result.spared_for}; delete its pods to free the rest"
    obstacle = "a disruption budget" if result.protected else f"an error ({result.error})"
    if not result.protected and not result.error:
        if result.evicted:
            return "its bound members are evicted"
        late = f" ({gang.unstarted.name} has not started)" if gang.unstarted else ""
        return f"no room is reserved for the others any more{late}; delete its pods to free the rest"
    if result.evicted:
        return f"{len(result.evicted)} of those went; {obstacle} stopped the others, which are tried again"
    return f"they are to be evicted; none is yet, since {obstacle} does not let them all go"
