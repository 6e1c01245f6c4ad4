"""Kueue's Workloads, and the room that is reserved for their pods until those come."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from webhook.model.allocation import Allocation
from webhook.model.demand import Demand, PendingPod
from webhook.model.membership import Membership, WorkloadRef
from webhook.model.policy import Settings
from webhook.model.reservation import Reservation
from webhook.state.changes import Changes
from webhook.state.reservations import ReservationIndex
from webhook.state.store import Name
from webhook.wire import keys
from webhook.wire.kueue import Workload, is_gated_by_kueue, read_workload_ref
from webhook.wire.objects import Metadata, Pod
from webhook.wire.reservations import read_missing, write_missing

_STAND_IN = "workload/"


def stand_in_uid(workload: Workload, number: int) -> str:
    """The UID under which one of a workload's pods is placed, before it exists."""
    return f"{_STAND_IN}{workload.uid}/{number}"


class Workloads:
    def __init__(self, settings: Settings, index: ReservationIndex, changes: Changes) -> None:
        self.items: dict[Name, Workload] = {}  # Those that have not finished.
        self.rooms: dict[Name, list[Reservation]] = {}  # One for each pod, whether or not it has come.
        self.on_change: Callable[[], None] = lambda: None
        self._settings, self._index, self._changes = settings, index, changes
        self._written: dict[Name, str | None] = {}  # The record of the rooms that this process last chose.
        self._pods: dict[Name, dict[str, Allocation]] = {}  # Those that are bound or have a reservation.
        self._taken: dict[Name, dict[str, int]] = {}  # By a pod's UID, the number of its room.
        self._gated: dict[str, tuple[Name, str, Metadata]] = {}  # By UID: its workload and pod set.

    def of(self, pod: Allocation | PendingPod) -> Workload | None:
        """A pod's Workload. That of a lone gated pod is known only by its owner."""
        if pod.workload is None or pod.workload.name:
            return self.items.get((pod.namespace, pod.workload.name)) if pod.workload else None
        return next((each for each in self.items.values() if each.job.uid == pod.uid), None)

    def bound(self, key: Name) -> list[Allocation]:
        return [pod for pod in self._pods.get(key, {}).values() if pod.bound]

    def has_had_pods(self, key: Name) -> bool:
        """Whether any pod has taken one of the workload's rooms, even one that has ended since."""
        return bool(self._taken.get(key))

    def idle_rooms(self, key: Name) -> Iterator[Reservation]:
        """A workload's reservations that no pod has taken, and that have not run out."""
        found = (self._index.active.get(each.allocation.uid) for each in self.rooms.get(key, ()))
        return filter(None, found)

    def gated_metadata(self, workload: Workload) -> dict[str, Metadata]:
        """By pod set, the metadata of one of the workload's pods that Kueue holds back."""
        if len(workload.spec.pod_sets) == 1 and (own := self._gated.get(workload.job.uid or "")):
            return {workload.spec.pod_sets[0].name: own[2]}
        return {pod_set: metadata for key, pod_set, metadata in self._gated.values() if key == workload.key}

    def is_recorded(self, key: Name) -> bool:
        return key not in self._written or self._written[key] == _record_on(self.items[key])

    def record(self, key: Name) -> str | None:
        return self._written.get(key)

    def observe(self, workload: Workload) -> None:
        key, old = workload.key, self.items.get(workload.key)
        if workload.status.condition("Finished") or (old and old.uid != workload.uid):
            self.forget(key)
            old = None
        if workload.status.condition("Finished") or (old and old.version > workload.version):
            return
        self.items[key], text = workload, _record_on(workload)
        if text not in (old and _record_on(old), self._written.get(key, "")):
            self.take_record(key)
        elif old and old.holds_quota != workload.holds_quota:
            self._count(key)
            self._changes.freed_anywhere()
        self.on_change()

    def forget(self, key: Name) -> None:
        if key in self.items:
            self._set_rooms(key, [])
            self._written.pop(key, None)
            del self.items[key]

    def decide(self, key: Name, rooms: list[Reservation]) -> None:
        """Replaces a workload's reservations in this process, ahead of its record."""
        if key in self.items:
            self._written[key] = write_missing(rooms)
            self._set_rooms(key, rooms)

    def take_record(self, key: Name) -> None:
        """Replaces a workload's reservations with those that are written on it."""
        workload = self.items[key]
        gang, ref = Membership(workload.label, workload.name, 0), WorkloadRef(workload.name, "")
        like = PendingPod(
            "", workload.namespace, "", Demand(()), (), workload.pod_priority, gang=gang, workload=ref
        )
        self._written.pop(key, None)
        self._set_rooms(key, read_missing(_record_on(workload) or "[]", like, self._settings))

    def observe_gated(self, uid: str, pod: Pod | None) -> None:
        """Takes in a pod that waits, or that one no longer does."""
        if pod and is_gated_by_kueue(pod) and (ref := read_workload_ref(pod)):
            self._gated[uid] = (pod.namespace, ref.name), ref.pod_set, pod.meta
            self.on_change()
        else:
            self._gated.pop(uid, None)

    def observe_pod(self, old: Allocation | None, new: Allocation | None) -> None:
        """Takes in what a pod holds. One that comes takes a room, and gives it back if it is not bound."""
        pod = new or old
        if pod is None or pod.workload is None or pod.uid.startswith(_STAND_IN):
            return
        key = pod.namespace, pod.workload.name
        pods = self._pods.setdefault(key, {})
        if new:
            pods[pod.uid] = new
            if (number := self._take(key, new)) is not None:
                self._index.put(self.rooms[key][number].allocation.uid, None)
            return
        pods.pop(pod.uid, None)
        if not pods:
            del self._pods[key]
        if not pod.bound and self._taken.get(key, {}).pop(pod.uid, None) is not None:
            self._count(key)

    def _take(self, key: Name, pod: Allocation) -> int | None:
        """Gives a pod the room of its pod set that is most like what it holds, and returns its number."""
        rooms, taken = self.rooms.get(key, []), self._taken.get(key, {})
        if not rooms or pod.uid in taken or pod.ends_by is not None:
            return None
        free = set(range(len(rooms))).difference(taken.values())
        likeness = [
            (room.node != pod.node, room.uses != pod.uses, number)
            for number in free
            if (room := rooms[number].allocation).workload == pod.workload
        ]
        if likeness:
            taken[pod.uid] = min(likeness)[2]
        return taken.get(pod.uid)

    def _set_rooms(self, key: Name, rooms: list[Reservation]) -> None:
        workload, taken = self.items[key], self._taken.pop(key, {})
        old = self.rooms.pop(key, [])
        for each in old[len(rooms) :]:
            self._index.put(each.allocation.uid, None)
        if not rooms:
            return
        self.rooms[key] = [
            replace(each, allocation=replace(each.allocation, uid=stand_in_uid(workload, number)))
            for number, each in enumerate(rooms)
        ]
        is_renewal = [each.allocation for each in old] == [each.allocation for each in self.rooms[key]]
        self._taken[key] = taken if is_renewal and workload.admitted_at else {}
        for pod in self._pods.get(key, {}).values() if workload.admitted_at else ():
            self._take(key, pod)
        self._count(key)

    def _count(self, key: Name) -> None:
        taken, counts = set(self._taken.get(key, {}).values()), self.items[key].holds_quota
        for number, each in enumerate(self.rooms.get(key, ())):
            self._index.put(each.allocation.uid, each if counts and number not in taken else None)


def _record_on(workload: Workload) -> str | None:
    return workload.annotations.get(keys.MISSING_MEMBERS)
