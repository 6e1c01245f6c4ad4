"""Writes reservations on their pods, so that they outlive this process and the reports see them."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from webhook.filter.placing import Candidate, victims_of
from webhook.kube.api import Api, ApiError
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.kube.pods import get_pod, patch_pod
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.group import Group
from webhook.model.node import NodeInfo
from webhook.model.policy import Settings
from webhook.model.reservation import Purpose, Reservation
from webhook.scheduler.reservations import Reservations
from webhook.wire import keys
from webhook.wire.objects import NOTHING, Pod
from webhook.wire.reservations import read_reservation, write_missing, write_reservation

_MOST_CONFLICTS = 5
# A nomination lasts this long past the victims' grace period.
_NOMINATION_SECONDS = 60
_LONGEST_GRACE_SECONDS = 3600

Nominations = dict[str, Reservation | None]  # By each member's UID.


class Records:
    def __init__(self, informers: Informers, reservations: Reservations) -> None:
        self._informers, self._cache = informers, informers.cache
        self._reservations = reservations

    async def swap(
        self, pod: PendingPod, key: str, earlier: Reservation | None, new: Reservation | None
    ) -> int | None:
        """Replaces a record. Returns the pod's version, or None if it, its record or a device has gone."""
        cache, informers = self._cache, self._informers
        node = cache.nodes.get(new.allocation.node) if new else None
        if new and not (node and node.lists(new.allocation)):
            return None
        text = write_reservation(new, node, cache.settings.catalogue) if new and node else None
        is_plan = new is not None and new.purpose == Purpose.BINDING
        labels = {keys.PLANNED_AT: str(int(informers.now()))} if is_plan else {}
        is_known = pod.uid in cache.waiting and cache.reservations.get(pod.uid, key) == earlier

        def is_unchanged(stored: Pod) -> bool:
            informers.adopt(stored)
            waits = not stored.spec.node_name and not stored.meta.deletion_timestamp
            return waits and read_reservation(stored, key, cache.settings) == earlier

        version = cache.pod_versions[pod.uid] if is_known else None
        identity = pod.namespace, pod.name, pod.uid
        if written := await _annotate(informers.api, identity, {key: text}, is_unchanged, version, labels):
            informers.adopt(written)
        return written.version if written else None

    async def swap_plan(
        self, pod: PendingPod, earlier: Reservation | None, plan: Reservation | None
    ) -> int | None:
        """Writes a member's plan for binding, unless another such plan has been written since `earlier`."""
        for _ in range(_MOST_CONFLICTS):
            version = await self.swap(pod, keys.PLAN, earlier, plan)
            found = self._cache.reservations.get(pod.uid, keys.PLAN)
            if version is not None or found == earlier or (found and found.purpose == Purpose.BINDING):
                return version
            earlier = found
        return None

    async def erase_plan(self, pod: PendingPod) -> None:
        with suppress(ApiError):  # What is left runs out by itself.
            await self.swap(pod, keys.PLAN, self._cache.reservations.get(pod.uid, keys.PLAN), None)

    def nominations(self, group: Group) -> Nominations:
        return {pod.uid: self._cache.reservations.get(pod.uid, keys.PREEMPTING) for pod in group.present}

    async def nominate(self, group: Group, earlier: Nominations, candidates: list[Candidate]) -> int | None:
        """Reserves the candidates' room while their victims end, or with no candidate releases it.

        Returns the latest pod version written, or None if a member or its nomination has moved on.
        """
        victims, version = victims_of(candidates), None
        grace = min(max((victim.grace for victim in victims), default=0), _LONGEST_GRACE_SECONDS)
        until, uids = int(self._informers.now()) + grace + _NOMINATION_SECONDS, tuple(v.uid for v in victims)
        rooms = {each.allocation.uid: each.allocation for each in candidates}
        for pod in group.present:
            new = Reservation(rooms[pod.uid], Purpose.NOMINATION, until, uids) if rooms else None
            if (version := await self.swap(pod, keys.PREEMPTING, earlier[pod.uid], new)) is None:
                return None
            uids = ()  # The first member lists all the victims.
        if group.gang:
            self._reservations.for_absent(group, candidates, Purpose.NOMINATION, until)
            await self.write_missing(group.gang)
        return version

    async def write_missing(self, key: str) -> None:
        """Makes one member of a gang carry the reservations for its missing members, and no other."""
        cache, missing, gang = self._cache, self._cache.missing, self._cache.gangs.get(key)
        members: list[Allocation | PendingPod] = [*gang.bound, *gang.waiting] if gang else []
        records, text = dict(missing.records.get(key, {})), write_missing(missing.of(key))
        leaving = {each.replaces for each in missing.of(key)}
        members.sort(key=lambda pod: (pod.uid in leaving, pod.uid not in records))
        carrier = members[0].uid if members and text else None
        if text:
            missing.written[key] = text
        for uid in sorted({*records, *filter(None, [carrier])}, key=lambda uid: uid != carrier):
            pod, wanted = cache.bound.get(uid) or cache.waiting.get(uid), text if uid == carrier else None
            if pod and wanted != (records[uid].text if uid in records else None):
                patch = {"annotations": {keys.MISSING_MEMBERS: wanted}}
                if written := await patch_pod(self._informers.api, pod.namespace, pod.name, uid, patch):
                    self._informers.adopt(written)
        if not missing.of(key) and key not in missing.records:
            missing.forget_decision(key)

    async def flush(self) -> None:
        """Writes the records that are out of date. What fails is tried again at the next call."""
        missing, unrecorded = self._cache.missing, self._reservations.unrecorded
        for key in missing.decided.keys() | missing.records.keys():
            with isolated("recording a gang's reservations", key):
                self._reservations.revise(key)
                await self.write_missing(key)
        for pod in list(unrecorded.values()):
            with isolated("recording a reservation", pod.label):
                await self._write_waiter(pod)

    async def _write_waiter(self, pod: PendingPod) -> None:
        index = self._cache.reservations
        wanted, recorded = index.get(pod.uid), index.get(pod.uid, keys.PLAN)
        # A plan for binding takes the annotation over.
        current = [each for each in (wanted, recorded) if each and each.until > index.now]
        if (wanted or recorded) and all(each.purpose == Purpose.WAITER for each in current):
            await self.swap(pod, keys.PLAN, recorded, wanted)
        if index.get(pod.uid) == wanted:
            self._reservations.unrecorded.pop(pod.uid, None)


async def record_move(
    api: Api, settings: Settings, reservation: Reservation, node: NodeInfo, *, erase: bool = False
) -> None:
    """Writes or erases the reservation of `plan room --apply`, which runs outside the scheduler."""

    def may_write(stored: Pod) -> bool:
        found = read_reservation(stored, keys.PLAN, settings)
        is_planned = found is not None and found.purpose == Purpose.BINDING and found.until > time.time()
        return not is_planned and (erase or not stored.spec.node_name)

    pod = reservation.allocation
    text = None if erase else write_reservation(reservation, node, settings.catalogue)
    await _annotate(api, (pod.namespace, pod.name, pod.uid), {keys.PLAN: text}, may_write)


async def _annotate(
    api: Api,
    identity: tuple[str, str, str],
    annotations: Mapping[str, str | None],
    may_write: Callable[[Pod], bool],
    version: int | None = None,
    labels: Mapping[str, str] = NOTHING,
) -> Pod | None:
    """Patches a pod at a known `version`, or else at one that `may_write` accepts. None if it did not."""
    namespace, name, uid = identity
    for _ in range(_MOST_CONFLICTS):
        if version is None:
            stored = await get_pod(api, namespace, name)
            if stored is None or stored.uid != uid or not may_write(stored):
                return None
            version = stored.version
        patch = {"resourceVersion": str(version), "annotations": annotations, "labels": dict(labels)}
        try:
            return await patch_pod(api, namespace, name, uid, patch)
        except ApiError as error:
            if error.status != 409:
                raise
            version = None  # kube-scheduler writes the pod's status just now.
    raise ApiError(409, "the pod keeps changing")
