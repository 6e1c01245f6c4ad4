"""Wakes refused pods when room appears.

kube-scheduler retries as soon as it sees a deletion, often before our own watch has. Nothing would
then make it try again for minutes.
"""

import asyncio
import logging
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec import Struct

from webhook.filter.assign import Effort
from webhook.filter.fit import fit
from webhook.filter.quota import Allowance
from webhook.kube.api import ApiError
from webhook.kube.mirror import Mirror
from webhook.kube.pods import touch_pod
from webhook.model.demand import Applicant, Demand
from webhook.model.errors import InputError
from webhook.wire.demands import read_applicant
from webhook.wire.objects import Pod

_SWEEP_SECONDS = 0.1
# The first few take the room; the rest are looked at again in the next sweep.
_WAKES_PER_SWEEP = 16
_PODS_BETWEEN_PAUSES = 100
_AT_ONCE = -1

log = logging.getLogger(__name__)


class _Waiting(Struct):
    applicant: Applicant
    offered: frozenset[str]
    version: int  # Of the ledger, when the pod last did not fit.
    quota_version: int | None  # Set if the quota stood in its way.


class Waker:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._ledger = mirror, mirror.ledger
        self._waiting: dict[str, _Waiting] = {}
        self._effort = Effort()
        self._reasons: dict[str, str] = {}
        self._offers: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def refused(self, applicant: Applicant, offered: frozenset[str], reason: str, by_quota: bool) -> bool:
        """True if the reason is news."""
        # Thousands of waiting pods are offered the same thousands of nodes, and share one set.
        shared = self._offers.setdefault(hash(offered), offered)
        quota_version = self._ledger.quota_version if by_quota else None
        nodes = shared if shared == offered else offered
        self._waiting[applicant.uid] = _Waiting(applicant, nodes, self._ledger.version, quota_version)
        news = self._reasons.get(applicant.uid) != reason
        self._reasons[applicant.uid] = reason
        return news

    def forget(self, uid: str) -> None:
        self._waiting.pop(uid, None)
        self._reasons.pop(uid, None)

    def keep_only(self, uids: set[str]) -> None:
        """A pod that a list lacks is gone, or newer than the list. Waking it tells which."""
        for uid in self._reasons.keys() - uids:
            del self._reasons[uid]
            if uid in self._waiting:
                self._waiting[uid].version = _AT_ONCE

    def observe(self, pod: Pod) -> None:
        settings = self._ledger.settings
        if pod.spec.node_name or pod.meta.deletion_timestamp:
            self.forget(pod.uid)
        elif self._mirror.unsynced and pod.spec.scheduler_name == settings.scheduler_name:
            # An earlier process may have refused it, for a reservation that died with that process.
            with suppress(InputError):
                if applicant := read_applicant(pod, settings):
                    self._waiting[pod.uid] = _Waiting(applicant, frozenset(), _AT_ONCE, None)

    async def run(self) -> None:
        await self._mirror.until(lambda: self._mirror.unsynced is None)
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await asyncio.gather(*map(self._wake, await self._sweep()))

    async def _sweep(self) -> list[_Waiting]:
        ledger = self._ledger
        self._effort = Effort()
        due = [
            waiting
            for waiting in self._waiting.values()
            if waiting.version != ledger.version or waiting.quota_version not in (None, ledger.quota_version)
        ]
        due.sort(key=lambda waiting: -waiting.applicant.priority)
        woken: list[_Waiting] = []
        verdicts: dict[tuple[Demand, str], bool] = {}
        for number, waiting in enumerate(due, 1):
            if waiting.version == _AT_ONCE or self._has_room(waiting, verdicts):
                woken.append(waiting)
                if len(woken) == _WAKES_PER_SWEEP:
                    break
            if number % _PODS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
                verdicts.clear()
        return woken

    def _has_room(self, waiting: _Waiting, verdicts: dict[tuple[Demand, str], bool]) -> bool:
        ledger, applicant = self._ledger, waiting.applicant
        changed = ledger.changed_since(waiting.version)
        if changed is None:
            return True
        if waiting.quota_version is None:
            found = any(self._fits(applicant, node, verdicts) for node in changed if node in waiting.offered)
        elif Allowance(ledger, applicant).refuses_anywhere(applicant.demand):
            found = False
        else:
            found = self._mirror.chooser.options(applicant).best(waiting.offered) is not None
        if not found and self._effort.steps_left <= 0:
            return True  # The search was cut short, so the filter gets to decide.
        if not found:
            waiting.version = ledger.version
            waiting.quota_version = None if waiting.quota_version is None else ledger.quota_version
        return found

    def _fits(self, applicant: Applicant, node: str, verdicts: dict[tuple[Demand, str], bool]) -> bool:
        ledger, demand = self._ledger, applicant.demand
        state = ledger.state(node)
        if state is None:
            return False
        if ledger.holds and any(holding.standing == "held" for holding in state.holdings):
            return fit(ledger.state_for(state.info, applicant), demand, self._effort) is not None
        if (demand, node) not in verdicts:
            verdicts[demand, node] = fit(state, demand, self._effort) is not None
        return verdicts[demand, node]

    async def _wake(self, waiting: _Waiting) -> None:
        pod = waiting.applicant
        if self._waiting.get(pod.uid) is not waiting:
            return
        try:
            if await touch_pod(self._mirror.api, pod.namespace, pod.name, pod.uid) is None:
                self.forget(pod.uid)
        except ApiError as error:
            log.debug("pod not woken", extra={"pod": f"{pod.namespace}/{pod.name}", "cause": str(error)})
            await asyncio.sleep(1)
            return
        if self._waiting.get(pod.uid) is waiting:
            del self._waiting[pod.uid]
