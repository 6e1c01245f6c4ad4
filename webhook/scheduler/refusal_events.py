"""The event FilteringFailed, written at a pace that a backlog cannot raise.

A backlog's reasons change whenever a pod ends, so its events would never stop, and would crowd out others.
"""

from collections import OrderedDict
from collections.abc import Set

from webhook.kube.events import Events, PodIdentity

_MOST_AT_ONCE = 50
_A_SECOND = 10


class RefusalEvents:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._allowance: float = _MOST_AT_ONCE
        self._unwritten: OrderedDict[str, tuple[PodIdentity, str]] = OrderedDict()  # The last goes first.
        self._written: set[str] = set()

    def record(self, pod: PodIdentity, message: str) -> None:
        """Writes the event now or later. It replaces one that the pod is still owed."""
        is_owed = pod.uid in self._unwritten
        self._unwritten[pod.uid] = pod, message
        # Someone who has just made a pod is waiting for its first event.
        if pod.uid in self._written and not is_owed:
            self._unwritten.move_to_end(pod.uid, last=False)
        self._write()

    def advance(self, seconds: float, refused: Set[str]) -> None:
        """Writes the events that this much more time allows, for the pods that are still refused."""
        self._allowance = min(self._allowance + _A_SECOND * seconds, _MOST_AT_ONCE)
        self._written &= refused
        for uid in self._unwritten.keys() - refused:
            del self._unwritten[uid]
        self._write()

    def _write(self) -> None:
        while self._unwritten and self._allowance >= 1:
            uid, (pod, message) = self._unwritten.popitem()
            self._events.record(pod, "FilteringFailed", message, warning=True)
            self._written.add(uid)
            self._allowance -= 1
