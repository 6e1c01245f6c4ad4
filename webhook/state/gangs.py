"""The gangs that pods belong to, and the seats that are kept for their lost members."""

from collections.abc import Mapping

from msgspec.structs import replace

from webhook.model.booking import Booking
from webhook.model.demand import Applicant
from webhook.model.gang import Gang
from webhook.model.holding import Holding
from webhook.model.membership import Membership
from webhook.model.policy import Settings
from webhook.state.bookings import Bookings
from webhook.state.changes import Changes

Known = Applicant | Holding  # A member that waits, or that is bound.


class Gangs:
    def __init__(self, settings: Settings, bookings: Bookings, changes: Changes) -> None:
        self.pod_groups: dict[tuple[str, str], int] = {}  # Each one's minMember, by namespace and name.
        self.successes: dict[str, str] = {}  # The gang of each member that has succeeded, by its UID.
        self._settings = settings
        self._bookings = bookings
        self._changes = changes
        self._members: dict[str, dict[str, Known]] = {}
        self._gang_of: dict[str, str] = {}
        self._controllers: dict[str, dict[str, str]] = {}  # Of those that have succeeded, by gang and UID.
        self._seats: dict[str, list[str]] = {}
        self._gangs: dict[str, Gang] = {}

    def all(self) -> list[Gang]:
        return [gang for key in sorted(self._members) if (gang := self.get(key))]

    def get(self, key: str) -> Gang | None:
        """The same object until the gang changes."""
        if key not in self._gangs and key in self._members:
            self._gangs[key] = self._read(key, self._members[key])
        return self._gangs.get(key)

    def observe(self, uid: str, pod: Known | None) -> None:
        key, earlier = pod.gang.key if pod and pod.gang else None, self._gang_of.get(uid)
        before = self._members[earlier][uid] if earlier else None
        if (key is None and earlier is None) or pod == before:
            return
        if earlier and earlier != key:
            del self._gang_of[uid], self._members[earlier][uid]
            if not self._members[earlier]:
                del self._members[earlier]
            if isinstance(before, Holding) and before.grants and uid not in self.successes:
                self.keep_seat(replace(before, uid=f"{uid}/seat", bound=False, ends_by=None, handover=None))
            self._changed(earlier)
        if key and pod:
            self._gang_of[uid] = key
            self._members.setdefault(key, {})[uid] = pod
            self._changed(key)

    def observe_success(self, uid: str, membership: Membership) -> None:
        self.successes[uid] = membership.key
        self._controllers.setdefault(membership.key, {})[uid] = membership.controller
        self._bookings.drop(f"{uid}/seat")
        self._changed(membership.key)

    def forget_success(self, uid: str) -> None:
        if key := self.successes.pop(uid, None):
            del self._controllers[key][uid]
            if not self._controllers[key]:
                del self._controllers[key]
            self._changed(key)

    def observe_pod_group(self, name: tuple[str, str], size: int | None) -> None:
        if size != self.pod_groups.pop(name, None):
            self._gangs.clear()
            self._changes.gain_anywhere()
        if size is not None:
            self.pod_groups[name] = size

    def seats(self, key: str) -> list[Holding]:
        active = self._bookings.active
        return [active[uid].holding for uid in self._seats.get(key, ()) if uid in active]

    def keep_seat(self, holding: Holding, at_least: float = 0) -> None:
        assert holding.gang
        until = self._bookings.now + max(self._settings.gang_timeout, at_least)
        others = [seat.uid for seat in self.seats(holding.gang.key) if seat.uid != holding.uid]
        self._seats[holding.gang.key] = [*others, holding.uid]
        self._bookings.put(holding.uid, Booking(holding, "seat", until))

    def free_seats(self, key: str, keep: int, first: frozenset[str] = frozenset()) -> None:
        """Those on the nodes in `first` go before the others."""
        seats = sorted(self.seats(key), key=lambda seat: seat.node in first)
        for seat in seats[keep:]:
            self._bookings.drop(seat.uid)
        if not seats[:keep]:
            self._seats.pop(key, None)

    def _changed(self, key: str) -> None:
        self._gangs.pop(key, None)
        self._changes.gain_anywhere()
        if key in self._seats:
            gang = self.get(key)
            lives = gang and (gang.bound or any(self._bookings.get(pod.uid) for pod in gang.waiting))
            self.free_seats(key, gang.missing if gang and lives else 0)

    def _read(self, key: str, members: Mapping[str, Known]) -> Gang:
        pods = sorted(
            ((pod.gang, pod) for pod in members.values() if pod.gang),
            key=lambda each: each[0].order(each[1].name),
        )
        namespace, ours = pods[0][1].namespace, self._settings.scheduler_name
        unbound = [pod for _, pod in pods if isinstance(pod, Applicant)]
        controllers = {membership.controller for membership, _ in pods} - {""}
        succeeded = self._controllers.get(key, {}).values()
        return Gang(
            key=key,
            namespace=namespace,
            name=pods[0][0].name,
            size=max(each.size or self.pod_groups.get((namespace, each.pod_group), 0) for each, _ in pods),
            block=max(membership.block for membership, _ in pods),
            bound=[pod for _, pod in pods if isinstance(pod, Holding) and pod.ends_by is None],
            waiting=[pod for pod in unbound if pod.scheduler == ours and not pod.host.is_gated],
            excused=sum(pod.scheduler != ours for pod in unbound)
            + sum(each in controllers for each in succeeded),
            succeeded=len(succeeded),
        )
