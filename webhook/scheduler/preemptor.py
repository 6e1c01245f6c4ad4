"""Carries preemption out. The claim goes on the preemptor before any eviction, so it outlives us."""

import asyncio
import logging
import time
from collections import Counter

import msgspec

from webhook.filter.preempt import Plan, plan_preemption
from webhook.filter.victims import Budget, Victims, within
from webhook.kube.api import ApiError
from webhook.kube.events import Events
from webhook.kube.evictions import disruption_budgets, evict
from webhook.kube.mirror import Mirror
from webhook.kube.pods import get_pod, patch_pod
from webhook.model.demand import Applicant
from webhook.model.text import counted
from webhook.wire import keys
from webhook.wire.allocation import Claim, allocation_annotations

# The room is held this long past the victims' grace period.
_HOLD_SECONDS = 60
_LONGEST_GRACE_SECONDS = 3600
_MOST_PLANS = 16
_MOST_CLAIM_CONFLICTS = 5
_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


class Preemptor:
    def __init__(self, mirror: Mirror, events: Events) -> None:
        self._mirror, self._ledger, self._api = mirror, mirror.ledger, mirror.api
        self._events = events
        self._queue: dict[str, tuple[Applicant, frozenset[str]]] = {}
        self._queued = asyncio.Event()
        self.tally: Counter[str] = Counter()

    def consider(self, applicant: Applicant, offered: frozenset[str]) -> None:
        if applicant.may_preempt and self._ledger.has_pods_below(applicant.priority):
            self._queue[applicant.uid] = (applicant, offered)
            self._queued.set()

    async def run(self) -> None:
        """One pod at a time, highest priority first, so that two never count on the same victims."""
        while True:
            await self._queued.wait()
            applicant, offered = self._queue.pop(
                max(self._queue, key=lambda uid: self._queue[uid][0].priority)
            )
            try:
                await self._preempt(applicant, offered)
            except ApiError as error:
                self.tally["failed"] += 1
                log.warning("preemption failed", extra={"pod": _label(applicant), "cause": str(error)})
                if error.status != 403:
                    self._queue.setdefault(applicant.uid, (applicant, offered))
                await asyncio.sleep(_RETRY_SECONDS)
            if not self._queue:
                self._queued.clear()
            await asyncio.sleep(0)

    async def _preempt(self, applicant: Applicant, offered: frozenset[str]) -> None:
        earlier = self._ledger.claims.get(applicant.uid)
        if earlier and await self._finish(applicant, earlier, offered):
            return
        plan = await self._plan(applicant, offered)
        if plan is None:
            if earlier and not self._has_room(applicant, offered):
                await self._write_claim(applicant, None, earlier)
            return
        claim = self._claim_for(plan)
        version = await self._write_claim(applicant, claim, earlier)
        if version is None:
            return
        # The plan may rest on a watch that is behind, and an eviction cannot be taken back.
        await self._mirror.catch_up(version, claim.node, applicant.namespace)
        if self._must_go(plan.evict, applicant, claim.node, offered):
            self.tally["started"] += bool(plan.evict)
            await self._evict(applicant, plan.evict, claim)
        elif plan.evict:
            await self._write_claim(applicant, None, claim)

    async def _finish(self, applicant: Applicant, claim: Claim, offered: frozenset[str]) -> bool:
        """Sees an earlier set through. True while no other may be started."""
        present = [self._ledger.bound[uid] for uid in claim.victims if uid in self._ledger.bound]
        if any(victim.ends_by is None for victim in present):
            await self._mirror.reread_node(claim.node)
            present = [self._ledger.bound[uid] for uid in claim.victims if uid in self._ledger.bound]
        remaining = [victim for victim in present if victim.ends_by is None]
        if remaining and applicant.uid in self._ledger.holds:
            outcomes = [await evict(self._api, victim, dry_run=True) for victim in remaining]
            if "refused" not in outcomes and self._must_go(remaining, applicant, claim.node, offered):
                await self._evict(applicant, remaining, claim)
                return True
        return len(remaining) < len(present)

    async def _plan(self, applicant: Applicant, offered: frozenset[str]) -> Plan | None:
        """A plan whose every eviction has passed a dry run."""
        budgets: list[Budget] = []
        asked: set[str] = set()
        for _ in range(_MOST_PLANS):
            if self._has_room(applicant, offered):
                return None
            plan = plan_preemption(self._mirror.chooser.options(applicant), offered, time.time(), budgets)
            if plan is None:
                break
            for namespace in {victim.namespace for victim in plan.evict} - asked:
                budgets += await disruption_budgets(self._api, namespace)
                asked.add(namespace)
            if not within(plan.evict, budgets):
                continue
            outcomes = {victim.uid: await evict(self._api, victim, dry_run=True) for victim in plan.evict}
            if set(outcomes.values()) <= {"evicted"}:
                return plan
            budgets.append(Budget(frozenset(uid for uid in outcomes if outcomes[uid] == "refused"), 0))
            await self._mirror.reread_node(plan.holding.node)
        if budgets:
            self.tally["blocked"] += 1
        return None

    def _has_room(self, applicant: Applicant, offered: frozenset[str]) -> bool:
        ledger = self._ledger
        if applicant.uid in ledger.bound or ledger.reservation(applicant.uid):
            return True
        return any(self._mirror.chooser.options(applicant).with_room(offered))

    def _must_go(self, victims: Victims, applicant: Applicant, node: str, offered: frozenset[str]) -> bool:
        """Whether, as things stand now, these victims are enough and all needed."""
        if node not in offered or self._has_room(applicant, offered):
            return False
        chosen = {victim.uid for victim in victims}
        others = Budget(frozenset(self._ledger.holdings(node).keys() - chosen), 0)
        again = plan_preemption(self._mirror.chooser.options(applicant), [node], time.time(), [others])
        return again is not None and {victim.uid for victim in again.evict} == chosen

    def _claim_for(self, plan: Plan) -> Claim:
        node, victims = plan.node, (*plan.evict, *plan.leaving)
        grace = min(max(victim.grace for victim in victims), _LONGEST_GRACE_SECONDS)
        return Claim(
            node.name,
            tuple(victim.uid for victim in victims),
            int(time.time()) + grace + _HOLD_SECONDS,
            allocation_annotations(plan.holding, node, self._ledger.settings.catalogue),
        )

    async def _write_claim(
        self, applicant: Applicant, claim: Claim | None, earlier: Claim | None
    ) -> int | None:
        """By compare-and-swap. Returns the pod's new version, or None if it or its claim has moved on."""
        for _ in range(_MOST_CLAIM_CONFLICTS):
            pod = await get_pod(self._api, applicant.namespace, applicant.name)
            if pod is None or pod.uid != applicant.uid or pod.spec.node_name or pod.meta.deletion_timestamp:
                return None
            self._mirror.adopt(pod)
            if self._ledger.claims.get(applicant.uid) != earlier:
                return None
            text = msgspec.json.encode(claim).decode() if claim else None
            patch = {"resourceVersion": pod.meta.resource_version, "annotations": {keys.PREEMPTING: text}}
            try:
                written = await patch_pod(self._api, pod.namespace, pod.name, pod.uid, patch)
            except ApiError as error:
                if error.status == 409:  # kube-scheduler writes the pod's status just now.
                    continue
                raise
            if written:
                self._mirror.adopt(written)
            return written.version if written else None
        raise ApiError(409, "the pod keeps changing")

    async def _evict(self, applicant: Applicant, victims: Victims, claim: Claim) -> None:
        evicted = []
        displaced = f"displaced from {claim.node} by {_label(applicant)}, of priority {applicant.priority}"
        try:
            for victim in victims:
                outcome = await evict(self._api, victim, dry_run=False)
                if outcome == "refused":
                    self.tally["blocked"] += 1
                    break
                if outcome == "evicted":
                    evicted.append(victim.label)
                    self.tally["evictions"] += 1
                    self._events.record(victim, "Preempted", displaced, warning=True)
        finally:
            if evicted:
                log.info(
                    "preempted", extra={"pod": _label(applicant), "node": claim.node, "victims": evicted}
                )
                message = f"displacing {counted(len(evicted), 'pod')} from {claim.node}: {', '.join(evicted)}"
                self._events.record(applicant, "Preempting", message)


def _label(applicant: Applicant) -> str:
    return f"{applicant.namespace}/{applicant.name}"
