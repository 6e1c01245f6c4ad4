"""The reservations that count now. Only `scheduler.reservations` decides them."""

from collections import Counter
from collections.abc import Callable

from webhook.model.reservation import Purpose, Reservation

# A reservation's source is the annotation that records it, or else this process's memory.
IN_MEMORY = ""

_FIRMNESS = {purpose: place for place, purpose in enumerate(Purpose)}


class ReservationIndex:
    """Reservations by pod. Of a pod's several, the firmest that has not run out counts."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        self.now = 0.0
        self.active: dict[str, Reservation] = {}  # By UID.
        self.idle: dict[str, Reservation] = {}  # Of those, the ones whose pod is not about to be bound.
        self.idle_on: Counter[str] = Counter()  # How many of these each node has.
        self._all: dict[str, dict[str, Reservation]] = {}
        self._changed = changed

    def get(self, uid: str, source: str = IN_MEMORY) -> Reservation | None:
        """A pod's reservation from one source. A record is there even after it has run out."""
        return self._all[uid].get(source) if uid in self._all else None

    def put(self, uid: str, reservation: Reservation | None, source: str = IN_MEMORY) -> None:
        if reservation == self.get(uid, source):
            return
        sources = self._all.setdefault(uid, {})
        if reservation:
            sources[source] = reservation
        else:
            del sources[source]
        self._choose(uid)

    def drop(self, uid: str) -> None:
        if uid in self._all:
            self._all[uid].clear()
            self._choose(uid)

    def advance(self, now: float) -> None:
        """Ends the reservations that have run out, since kube-scheduler never calls to end one."""
        self.now = now
        for uid in [uid for uid in self._all if (own := self.get(uid)) and own.until <= now]:
            self.put(uid, None)
        for uid in [uid for uid, reservation in self.active.items() if reservation.until <= now]:
            self._choose(uid)

    def _choose(self, uid: str) -> None:
        sources = self._all[uid]
        if not sources:
            del self._all[uid]
        self.active.pop(uid, None)
        if old := self.idle.pop(uid, None):
            self.idle_on[old.allocation.node] -= 1
            if not self.idle_on[old.allocation.node]:
                del self.idle_on[old.allocation.node]
        current = [
            (_FIRMNESS[each.purpose], source) for source, each in sources.items() if each.until > self.now
        ]
        if current:
            self.active[uid] = reservation = sources[min(current)[1]]
            if reservation.purpose != Purpose.BINDING:
                self.idle[uid] = reservation
                self.idle_on[reservation.allocation.node] += 1
        self._changed(uid)
