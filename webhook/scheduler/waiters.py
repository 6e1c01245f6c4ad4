"""Reviews the reservations for long waiters within a share of the extender's time, and announces them."""

import time
from collections import Counter
from collections.abc import Callable

from webhook.kube.events import Events
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.model.demand import PendingPod
from webhook.model.group import Group
from webhook.model.text import counted
from webhook.planning.long_waiters import LongWaiters, Waiter
from webhook.scheduler.reservations import Reservations
from webhook.wire.times import write_time

_SHARE_OF_TIME = 0.05


class WaiterReviews:
    def __init__(
        self,
        informers: Informers,
        reservations: Reservations,
        events: Events,
        group_of: Callable[[PendingPod], Group | None],
    ) -> None:
        self._now, self._changes = informers.now, informers.cache.changes
        self._reservations = reservations
        self._events = events
        self._waiters = LongWaiters(informers.rankings, group_of)
        self.queued = self._waiters.queued
        self._next_at = 0.0
        self._reviewed = 0  # The cache's version.
        self.tally: Counter[str] = Counter()

    def before_filter(self) -> None:
        """Gives room that has just come free to the long waiters, before the pod in hand can take it."""
        if self._waiters.chosen and self._reviewed < self._changes.last_freed:
            self.review()

    def forget(self) -> None:
        self._waiters.chosen.clear()

    def review(self) -> None:
        if self._now() < self._next_at:
            return
        started = time.process_time()
        with isolated("reserving for long waiters"):
            for what, waiter in self._reservations.review_waiters(self._waiters, self._now()):
                if what in ("began", "given up"):
                    self._announce(what, waiter)
        self._reviewed = self._changes.version
        self._next_at = self._now() + (time.process_time() - started) / _SHARE_OF_TIME

    def _announce(self, what: str, waiter: Waiter) -> None:
        self.tally[what] += 1
        if waiter.group.workload:  # Its admission check says so.
            return
        nodes, pod = waiter.nodes, waiter.group.present[0]
        where = min(nodes) if len(nodes) == 1 else counted(len(nodes), "node")
        if what == "began":
            message = f"room that frees up on {where} is reserved for it until {write_time(waiter.until)}"
            self._events.record(pod, "RoomKept", message)
        else:
            self._events.record(pod, "RoomGivenUp", f"the pods on {where} did not end in time", warning=True)
