"""The room that is kept for pods that are not bound yet."""

from collections import Counter
from collections.abc import Callable
from typing import get_args

from webhook.model.booking import Booking, Purpose

# A booking comes from an annotation, by its key, or from this process.
HERE = ""

_FIRMNESS = {purpose: place for place, purpose in enumerate(get_args(Purpose))}


class Bookings:
    """A pod may have one from each source, of which the firmest that has not run out counts."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        self.now = 0.0
        self.active: dict[str, Booking] = {}  # By UID.
        self.kept: dict[str, Booking] = {}  # Of those, the ones that may have to yield.
        self.kept_on: Counter[str] = Counter()  # How many of these each node has.
        self._all: dict[str, dict[str, Booking]] = {}
        self._changed = changed

    def get(self, uid: str, source: str = HERE) -> Booking | None:
        """Even one that has run out, for as long as its annotation stays."""
        return self._all[uid].get(source) if uid in self._all else None

    def put(self, uid: str, booking: Booking | None, source: str = HERE) -> None:
        if booking == self.get(uid, source):
            return
        sources = self._all.setdefault(uid, {})
        if booking:
            sources[source] = booking
        else:
            del sources[source]
        self._choose(uid)

    def drop(self, uid: str) -> None:
        if uid in self._all:
            self._all[uid].clear()
            self._choose(uid)

    def advance(self, now: float) -> None:
        """kube-scheduler never calls to unreserve, so every booking ends by itself."""
        self.now = now
        for uid in [
            uid for uid, sources in self._all.items() if HERE in sources and sources[HERE].until <= now
        ]:
            self.put(uid, None)
        for uid in [uid for uid, booking in self.active.items() if booking.until <= now]:
            self._choose(uid)

    def _choose(self, uid: str) -> None:
        sources = self._all[uid]
        if not sources:
            del self._all[uid]
        self.active.pop(uid, None)
        if old := self.kept.pop(uid, None):
            self.kept_on[old.holding.node] -= 1
            if not self.kept_on[old.holding.node]:
                del self.kept_on[old.holding.node]
        current = [
            (_FIRMNESS[each.purpose], source) for source, each in sources.items() if each.until > self.now
        ]
        if current:
            self.active[uid] = booking = sources[min(current)[1]]
            if booking.purpose != "binding":
                self.kept[uid] = booking
                self.kept_on[booking.holding.node] += 1
        self._changed(uid)
