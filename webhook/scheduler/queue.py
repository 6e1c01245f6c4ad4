"""The pods that were refused, which are woken when room appears.

kube-scheduler retries as soon as it sees a deletion, often before our own watch has. Nothing would
then make it try again for minutes.
"""

import asyncio
import logging
from weakref import WeakValueDictionary

from msgspec import Struct

from webhook.filter.assign import Effort
from webhook.filter.group import place_group
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.kube.api import ApiError
from webhook.kube.mirror import Mirror
from webhook.kube.pods import touch_pod
from webhook.model.demand import Applicant
from webhook.model.group import alone

_SWEEP_SECONDS = 0.1
# The first few take the room; the rest are looked at again in the next sweep.
_WAKES_PER_SWEEP = 16
_PODS_BETWEEN_PAUSES = 100
_RETRY_SECONDS = 1

log = logging.getLogger(__name__)


class Refused(Struct):
    applicant: Applicant
    pod_version: int
    offered: frozenset[str]
    version: int  # Of the ledger, when the pod last did not fit.
    reason: str
    by_quota: bool = False
    wake_now: bool = False
    woken: bool = False  # Since it was last refused.


class Queue:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._ledger = mirror, mirror.ledger
        self.refused: dict[str, Refused] = {}
        self._offers: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()

    def add(self, entry: Refused) -> bool:
        """True if the reason is news."""
        # Thousands of waiting pods are offered the same thousands of nodes, and share one set.
        shared = self._offers.setdefault(hash(entry.offered), entry.offered)
        entry.offered = shared if shared == entry.offered else entry.offered
        earlier = self.refused.get(entry.applicant.uid)
        self.refused[entry.applicant.uid] = entry
        return earlier is None or earlier.reason != entry.reason

    async def run(self) -> None:
        await self._mirror.until(lambda: self._mirror.unsynced is None)
        # An earlier process may have refused these, for a booking that died with that process.
        for uid, applicant in self._ledger.waiting.items():
            if applicant.scheduler == self._ledger.settings.scheduler_name:
                self.refused.setdefault(uid, Refused(applicant, 0, frozenset(), 0, "", wake_now=True))
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await self.sweep()

    async def sweep(self) -> None:
        ledger, effort = self._ledger, Effort()
        for uid in self.refused.keys() - ledger.waiting.keys():
            if self.refused[uid].pod_version <= self._mirror.pods_version:
                del self.refused[uid]
        gain = ledger.changes.last_gain
        due = [
            each
            for each in self.refused.values()
            if not each.woken and (each.wake_now or each.version < gain)
        ]
        due.sort(key=lambda each: (-each.applicant.priority, each.applicant.created))
        waking: list[Refused] = []
        for number, entry in enumerate(due, 1):
            if entry.wake_now or self._has_room(entry, effort):
                waking.append(entry)
                if len(waking) == _WAKES_PER_SWEEP:
                    break
            if number % _PODS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        await asyncio.gather(*map(self._wake, waking))

    def _has_room(self, entry: Refused, effort: Effort) -> bool:
        ledger, rankings = self._ledger, self._mirror.rankings
        changed = None if entry.by_quota else ledger.changes.since(entry.version)
        nodes = entry.offered if changed is None else entry.offered.intersection(changed)
        if nodes:
            # A look at a few nodes must not push the filter's rankings out.
            if changed is not None and not rankings.remembers(entry.applicant.demand):
                rankings = Rankings(ledger)
            group = alone(entry.applicant, nodes, vouched=True)
            # Where the search was cut short, the filter gets to decide.
            if place_group(Simulation(rankings, effort).as_seen_by(group), group) or effort.steps_left <= 0:
                return True
        entry.version = ledger.changes.version
        return False

    async def _wake(self, entry: Refused) -> None:
        pod = entry.applicant
        if self.refused.get(pod.uid) is not entry:
            return
        try:
            await touch_pod(self._mirror.api, pod.namespace, pod.name, pod.uid)
            entry.woken = True
        except ApiError as error:
            log.debug("pod not woken", extra={"pod": pod.label, "cause": str(error)})
            await asyncio.sleep(_RETRY_SECONDS)
