"""Reserves room for the rest of a partial gang, and reports or evicts a gang that stays partial."""

import logging
from collections import Counter

from msgspec import Struct

from webhook.filter.members import group_for
from webhook.filter.placing import place_group
from webhook.kube.events import Events, PodIdentity
from webhook.kube.informers import Informers
from webhook.model.gang import Gang
from webhook.model.group import Group
from webhook.model.reservation import Purpose
from webhook.scheduler.eviction import evict
from webhook.scheduler.gang.owners import Owners
from webhook.scheduler.gang.planner import GangPlanner
from webhook.scheduler.reservations import Reservations

log = logging.getLogger(__name__)


class _Partial(Struct):
    progressed: float  # When the gang last got further.
    seen: float  # When this process saw that.
    reported: bool = False


class Recovery:
    def __init__(
        self,
        informers: Informers,
        reservations: Reservations,
        gangs: GangPlanner,
        owners: Owners,
        events: Events,
    ) -> None:
        self._informers, self._cache = informers, informers.cache
        self._reservations, self._gangs, self._owners, self._events = reservations, gangs, owners, events
        self._partial: dict[str, _Partial] = {}
        self.tally: Counter[str] = Counter()

    async def review(self) -> None:
        earlier, self._partial = self._partial, {}
        for gang in self._cache.gangs.all():
            if gang.is_ours and (progressed := gang.partial_since()) is not None:
                known, now = earlier.get(gang.key), self._informers.now()
                is_same = known is not None and known.progressed == progressed
                self._partial[gang.key] = known if known and is_same else _Partial(progressed, now)
        for key, state in self._partial.items():
            if current := self._cache.gangs.get(key):
                await self._see_to(current, state)

    async def _see_to(self, gang: Gang, state: _Partial) -> None:
        now, timeout = self._informers.now(), gang.patience(self._cache.settings)
        if now < state.seen + timeout:
            if now < state.progressed + timeout:
                self._reserve_for_absent(gang)
        elif not state.reported and not self._gangs.permits.nodes(gang.key):
            self._reservations.release_missing(gang.key, Purpose.MISSING_MEMBER)
            await self._report(gang)
            state.reported = True

    def _reserve_for_absent(self, gang: Gang) -> None:
        if gang.waiting or self._cache.reservations.missing(gang.key):
            return
        template = self._owners.template_of_absent(gang)
        group = template and group_for(gang, None, self._cache, lambda _: None, template=template)
        if isinstance(group, Group) and (candidates := place_group(self._informers.simulation(), group)):
            self._gangs.permits.reserve(group, candidates)

    async def _report(self, gang: Gang) -> None:
        evicts = self._cache.settings.evict_partial_gangs and bool(gang.waiting)
        outcome = (
            "its bound members are evicted"
            if evicts
            else "its reserved room is freed; delete its pods to free the rest"
        )
        message = f"gang {gang.name} has only {len(gang.bound)} of {gang.size} members bound, so {outcome}"
        self.tally["partial"] += 1
        log.warning(
            "gang left partial", extra={"gang": gang.label, "bound": len(gang.bound), "size": gang.size}
        )
        told: list[PodIdentity] = [*gang.waiting[:1], *gang.bound[:1]]
        for pod in told:
            self._events.record(pod, "GangPartial", message, warning=True)

        async def is_unchanged() -> bool:
            return evicts and self._cache.gangs.get(gang.key) is gang

        await evict(self._informers.api, gang.bound, is_unchanged)
