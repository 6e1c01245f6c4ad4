"""Under --replace-failed, evicts a pod whose device has failed, once its replacement has room."""

import logging
from collections import Counter

from msgspec.structs import replace

from webhook.admission.workloads import Field
from webhook.filter.members import whole_gang
from webhook.filter.placing import place_group
from webhook.kube.api import ApiError
from webhook.kube.events import Events
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.kube.pods import get_pod
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.group import alone
from webhook.model.membership import OwnerRef
from webhook.model.node import failed_under
from webhook.model.text import whole_number
from webhook.planning.movable import NO_RETRY, PROTECTED, why_no_new_pod
from webhook.scheduler.eviction import evict, refused
from webhook.scheduler.gang.owners import read_job, read_owner
from webhook.scheduler.health import fail_together
from webhook.scheduler.leader import Leader
from webhook.scheduler.records import Records
from webhook.scheduler.reservations import Reservations
from webhook.wire.allocation import read_ready_at
from webhook.wire.demands import read_pending_pod
from webhook.wire.jobs import INDEX_FAILURES
from webhook.wire.objects import Pod

_SETTLE_SECONDS = 5  # For the failures that come with one to be seen.
_SECONDS_AN_EVICTION = 10
_RETRY_SECONDS = 10
_MOST_FAILED_SHARE = 0.2  # Of a chip's devices in the cluster.
_NO_ROOM = "its replacement would have no room"

log = logging.getLogger(__name__)


class Replacer:
    def __init__(
        self,
        informers: Informers,
        reservations: Reservations,
        records: Records,
        leader: Leader,
        events: Events,
    ) -> None:
        self._informers, self._cache = informers, informers.cache
        self._reservations, self._records = reservations, records
        self._leader, self._events = leader, events
        self._due: dict[str, float] = {}  # When to look at each pod that has a failed device, by UID.
        self._told: dict[str, str] = {}
        self._promised: dict[
            str, Allocation
        ] = {}  # The room of lone pods that were evicted and have not ended.
        self._next_at = 0.0
        self.evicted = 0

    async def review(self) -> None:
        cache, now = self._cache, self._informers.now()
        if not cache.settings.replace_failed or now < self._next_at or not self._informers.current:
            return
        self._next_at = now + 1
        pods = [pod for node in sorted(cache.failing) for pod in self._failed_on(node)]
        self._due = {pod.uid: self._due.get(pod.uid, now + _SETTLE_SECONDS) for pod in pods}
        self._told = {uid: why for uid, why in self._told.items() if uid in self._due}
        self._promised = {uid: room for uid, room in self._promised.items() if uid in cache.bound}
        for pod in sorted(pods, key=lambda each: -each.priority):
            if self._due[pod.uid] > now:
                continue
            self._due[pod.uid] = now + _RETRY_SECONDS
            with isolated("replacing a pod", pod.label):
                if (why := await self._replace(pod)) is None:
                    self._next_at = now + _SECONDS_AN_EVICTION
                    return
                if why and why != self._told.get(pod.uid):
                    self._told[pod.uid] = why
                    self._events.record(pod, "NotReplaced", f"its device has failed, but {why}", warning=True)

    def _failed_on(self, node: str) -> list[Allocation]:
        return [pod for pod, _ in failed_under(self._cache.bound_state(node)) if pod.ends_by is None]

    async def _replace(self, pod: Allocation) -> str | None:
        """Evicts the pod and returns None, or says why it stays, which is empty if it has changed."""
        api = self._informers.api
        if why := self._why_left_alone(pod):
            return why
        stored = await get_pod(api, pod.namespace, pod.name)
        new = read_pending_pod(stored, self._cache.settings) if stored and stored.uid == pod.uid else None
        if stored is None or new is None:
            return ""
        if why := why_no_new_pod(pod, stored, self._cache) or await self._why_held_back(stored):
            return why
        if doubts := self._cache.unjudged(new):
            return f"its replacement might not start; not judged: {', '.join(doubts)}"
        if self._room_for(pod, new) is None:
            return _NO_ROOM
        if await self._would_fail_its_job(stored):
            return NO_RETRY
        if await refused(api, [pod]):
            return PROTECTED
        rooms: list[Allocation] = []

        async def has_room() -> bool:
            await self._leader.refresh()
            is_due = self._leader.leads and any(each.uid == pod.uid for each in self._failed_on(pod.node))
            if is_due and (room := self._room_for(pod, new)):
                rooms.append(room)
            if rooms and pod.gang:
                until = self._informers.now() + pod.grace + self._cache.settings.gang_timeout
                self._reservations.for_replacement(pod, rooms[0], until)
                await self._records.write_missing(pod.gang.key)
            return bool(rooms)

        try:
            result = await evict(api, [pod], has_room)
        except ApiError:
            self._reservations.for_replacement(pod, None, 0)
            raise
        if not result.evicted:
            self._reservations.for_replacement(pod, None, 0)
            return PROTECTED if result.protected else ""
        self.evicted += 1
        self._promised |= {} if pod.gang else {pod.uid: replace(rooms[0], uid=f"after {pod.uid}")}
        log.info("evicted for its failed device", extra={"pod": pod.label, "room": rooms[0].node})
        message = f"evicted, since its device has failed and its replacement has room on {rooms[0].node}"
        self._events.record(pod, "Replaced", message, warning=True)
        return None

    def _why_left_alone(self, pod: Allocation) -> str | None:
        if pod.workload:
            return "it is Kueue's to stop"
        if not self._cache.nodes[pod.node].is_ready:
            return "its node is not ready, so it would never end; see npugate audit"
        chip, failed, listed = pod.uses[0].chip, Counter[str](), Counter[str]()
        for name, node in self._cache.nodes.items():
            for device in node.inventories[chip].devices if chip in node.inventories else ():
                listed[name] += 1
                failed[name] += device.failed and not device.cordoned
        is_widespread = failed.total() > max(2, _MOST_FAILED_SHARE * listed.total())
        if is_widespread or fail_together(failed[pod.node], listed[pod.node]):
            return "so have so many others that a plugin may be at fault; cordon those that are really broken"
        return None

    def _room_for(self, pod: Allocation, new: PendingPod) -> Allocation | None:
        cache, simulation = self._cache, self._informers.simulation()
        simulation.remove(pod)
        for room in self._promised.values():
            simulation.place(room)
        # Pods that already wait get what the eviction frees, unless a gang's reservation outranks them.
        ahead = [each for each in cache.waiting.values() if each.priority >= pod.priority + bool(pod.gang)]
        for each in sorted(ahead, key=lambda each: (-each.priority, each.created)):
            if each.demand.chips and not each.host.is_gated and pod.node in cache.nodes_for(each):
                place_group(simulation, alone(each, {pod.node}))
        group = alone(new, cache.nodes_for(new))
        if gang := pod.gang and cache.gangs.get(pod.gang.key):
            rest = replace(gang, bound=[each for each in gang.bound if each.uid != pod.uid])
            group = whole_gang(rest, [new], cache)
        return next((each.allocation for each in place_group(simulation, group)), None)

    async def _why_held_back(self, pod: Pod) -> str | None:
        """Says so if an OrderedReady StatefulSet would not make the pod again, for an earlier one."""
        api, owner, (prefix, _, ordinal) = self._informers.api, pod.controller, pod.name.rpartition("-")
        if not (owner and owner.kind == "StatefulSet"):
            return None
        spec = Field(await read_owner(api, pod.namespace, OwnerRef(("apps", "StatefulSet"), prefix)))["spec"]
        is_ordered = spec["podManagementPolicy"].text == "OrderedReady"
        for number in range(spec["ordinals"]["start"].count(0), is_ordered * (whole_number(ordinal) or 0)):
            earlier = await get_pod(api, pod.namespace, f"{prefix}-{number}")
            if not (earlier and read_ready_at(earlier) and not earlier.meta.deletion_timestamp):
                return f"its StatefulSet makes no new pod while {prefix}-{number} is not ready"
        return None

    async def _would_fail_its_job(self, pod: Pod) -> bool:
        owner, failures = pod.controller, whole_number(pod.annotations.get(INDEX_FAILURES)) or 0
        is_job = owner and (owner.api_version, owner.kind) == ("batch/v1", "Job")
        job = (
            await read_job(self._informers.api, pod.namespace, owner.name or "") if owner and is_job else None
        )
        return bool(job and 0 in (job.evictions_left(), job.evictions_left(failures)))
