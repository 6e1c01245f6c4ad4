"""The one owner of reservations: it makes them, limits them and ends them. `records` writes them on pods."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from webhook.filter.placing import Candidate
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.group import Group
from webhook.model.reservation import Purpose, Reservation
from webhook.planning.long_waiters import Change, LongWaiters
from webhook.state.cache import ClusterCache

_PRIORITY_SECONDS = 60  # The longest backoff, as the chart sets it.


class Reservations:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache, self._index = cache, cache.reservations
        self.unrecorded: dict[str, PendingPod] = {}  # Long waiters whose record is out of date, by UID.
        cache.gangs.on_change = self._gang_changed

    def for_binding(self, allocation: Allocation, until: float) -> None:
        self._index.put(allocation.uid, Reservation(allocation, Purpose.BINDING, until))

    def binding_of(self, uid: str) -> Allocation | None:
        """What is reserved for a pod that this process has filtered and is yet to bind."""
        own = self._index.get(uid)
        return own.allocation if own and own.purpose == Purpose.BINDING else None

    def for_gang(self, group: Group, candidates: Sequence[Candidate], until: float) -> None:
        """Reserves for the members that are about to be bound, and for those that will be made after them."""
        self._put(group, candidates, Purpose.BINDING, until)
        self.for_absent(
            group, candidates, Purpose.MISSING_MEMBER, self._index.now + self._cache.settings.reserve_for
        )

    def for_absent(
        self, group: Group, candidates: Sequence[Candidate], purpose: Purpose, until: float
    ) -> None:
        """Reserves for the group's members that do not exist yet, in place of any earlier room for those."""
        pairs = zip(group.members, candidates, strict=True)
        if absent := [each.allocation for member, each in pairs if member.absent]:
            since = group.since if purpose == Purpose.WAITER else 0
            self._index.put_missing(
                group.gang, [Reservation(each, purpose, until, since=since) for each in absent]
            )
        else:
            self._trim(group.gang)

    def for_priority(self, group: Group, candidates: Sequence[Candidate], now: float) -> None:
        """Reserves free room for a group until kube-scheduler tries it, since lower pods are tried first."""
        self._put(group, candidates, Purpose.WAITER, int(now + _PRIORITY_SECONDS))

    def review_waiters(self, waiters: LongWaiters, now: float) -> list[Change]:
        """Reserves and releases room for the pods that have waited longest, and says what changed."""
        changes = []
        for what, waiter in waiters.review(now):
            group = waiter.group
            if what in ("began", "moved"):
                self._put(group, waiter.candidates, Purpose.WAITER, waiter.until)
                self.for_absent(group, waiter.candidates, Purpose.WAITER, waiter.until)
            else:
                self.release((pod.uid for pod in group.present), Purpose.WAITER, group.gang)
                self.release_missing(group.gang, Purpose.WAITER)
            self.unrecorded |= {pod.uid: pod for pod in group.present}
            changes.append((what, waiter))
        return changes

    def release(self, uids: Iterable[str], purpose: Purpose, gang: str = "") -> None:
        """Ends these pods' reservations of one purpose, and then the gang's that depend on them."""
        for uid in uids:
            if (own := self._index.get(uid)) and own.purpose == purpose:
                self._index.put(uid, None)
        self._trim(gang)

    def release_missing(self, gang: str, purpose: Purpose) -> None:
        self._keep_missing(gang, [each for each in self._index.missing(gang) if each.purpose != purpose])

    def _put(self, group: Group, candidates: Sequence[Candidate], purpose: Purpose, until: float) -> None:
        since = group.since if purpose == Purpose.WAITER else 0
        for member, each in zip(group.members, candidates, strict=True):
            if not member.absent:
                self._index.put(member.pod.uid, Reservation(each.allocation, purpose, until, since=since))

    def _gang_changed(self, key: str, lost: Allocation | None) -> None:
        if lost:
            room = replace(lost, bound=False, ends_by=None, plugin_status=None)
            until = int(self._index.now + self._cache.settings.gang_timeout)
            new = Reservation(room, Purpose.MISSING_MEMBER, until, replaces=lost.uid)
            self._index.put_missing(key, [*self._index.missing(key), new])
        self._trim(key)

    def _trim(self, key: str) -> None:
        """Keeps room for no more members than a gang lacks, and only while the rest of it has room."""
        if key not in self._index.for_missing:
            return
        gang, active = self._cache.gangs.get(key), self._index.active
        nodes = [
            active[pod.uid].allocation.node for pod in (gang.waiting if gang else ()) if pod.uid in active
        ]
        lacking = max(gang.missing - len(nodes), 0) if gang and (gang.bound or nodes) else 0
        left = [each for each in self._index.missing(key) if each.replaces not in self._cache.gangs.successes]
        # A member that has come has most likely taken the room on its own node.
        self._keep_missing(key, sorted(left, key=lambda each: each.allocation.node in nodes)[:lacking])

    def _keep_missing(self, gang: str, left: list[Reservation]) -> None:
        if len(left) < len(self._index.for_missing.get(gang, ())):
            self._index.put_missing(gang, left)
