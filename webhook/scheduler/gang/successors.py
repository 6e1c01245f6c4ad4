"""Releases the room of a gang that has gone, unless a successor is coming that can use it."""

from webhook.admission.workloads import Field, adapter_of
from webhook.filter.placing import place_group
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.model.allocation import Allocation
from webhook.model.group import Group
from webhook.model.reservation import Purpose
from webhook.scheduler.gang.owners import read_owner
from webhook.scheduler.gang.planner import GangPlanner
from webhook.scheduler.reservations import Reservations

_REVIEW_SECONDS = 1


class Successors:
    def __init__(self, informers: Informers, reservations: Reservations, gangs: GangPlanner) -> None:
        self._informers, self._cache = informers, informers.cache
        self._reservations, self._gangs = reservations, gangs
        self._next_at = 0.0

    async def review(self) -> None:
        if self._informers.now() < self._next_at:
            return
        self._next_at = self._informers.now() + _REVIEW_SECONDS
        for key in list(self._cache.missing.decided):
            gang = self._cache.gangs.get(key)
            rooms = [each.allocation for each in self._cache.missing.of(key) if each.awaits_successor]
            if rooms and not (gang and gang.bound):
                with isolated("awaiting a gang's successor", key):
                    if self._has_come_in_vain(key) or not await self._is_coming(rooms[0]):
                        self._reservations.release_missing(key, Purpose.MISSING_MEMBER)

    async def _is_coming(self, room: Allocation) -> bool:
        owner = room.gang.replaced_by if room.gang else None
        assert owner
        manifest = Field(await read_owner(self._informers.api, room.namespace, owner))
        replaces = adapter_of(owner.kind).replaces_gang
        is_there = manifest.value and not manifest["metadata"]["deletionTimestamp"].value
        return bool(is_there and replaces and replaces(manifest, owner.index))

    def _has_come_in_vain(self, key: str) -> bool:
        """Whether the successor is all there and does not fit, though the old pods have gone."""
        gang = self._cache.gangs.get(key)
        if gang is None or gang.leaving or not gang.waiting:
            return False
        group = self._gangs.widest_group(gang.waiting[0], None, "reservation")
        return isinstance(group, Group) and not place_group(
            self._informers.simulation().as_seen_by(group), group
        )
