"""The extender's three verbs, over one mirror of the cluster."""

import asyncio
import logging
import time
from collections import Counter

from msgspec import Struct

from webhook.filter.choose import Options
from webhook.kube.api import Api
from webhook.kube.events import Events
from webhook.kube.mirror import Mirror
from webhook.model.holding import Holding
from webhook.model.policy import Settings
from webhook.model.reasons import Reason
from webhook.model.text import counted
from webhook.scheduler.bind import RESERVATION_SECONDS, Binder, BindError
from webhook.scheduler.caretaker import Caretaker
from webhook.scheduler.lock import NodeLocks
from webhook.scheduler.preemptor import Preemptor
from webhook.scheduler.waker import Waker
from webhook.wire.demands import has_soft_preferences, read_applicant
from webhook.wire.extender import BindRequest, Offer
from webhook.wire.objects import Pod

# kube-scheduler reads refusals only when nothing fits. For a few nodes they cost little, and help people.
_MOST_NODES_ALWAYS_EXPLAINED = 64
_MOST_REASONS_IN_EVENT = 5
_TOP_SCORE = 10

log = logging.getLogger(__name__)


class Decision(Struct):
    fitting: list[str]
    failed: dict[str, str] = {}
    unresolvable: dict[str, str] = {}
    reasons: set[Reason] = set()


class Scheduler:
    def __init__(self, api: Api, settings: Settings, lock_timeout: float) -> None:
        self.mirror = mirror = Mirror(api, settings)
        self.ledger = mirror.ledger
        self.waker = Waker(mirror)
        locks = NodeLocks(api, settings.catalogue, lock_timeout)
        self._events = Events(api)
        self.preemptor = Preemptor(mirror, self._events)
        self._binder = Binder(mirror, locks)
        self._caretaker = Caretaker(mirror, locks)
        mirror.on_node = self._caretaker.observe
        mirror.on_pod = self.waker.observe
        mirror.on_pod_gone = self.waker.forget
        mirror.on_pods_listed = self.waker.keep_only

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.mirror.run())
            tasks.create_task(self.waker.run())
            tasks.create_task(self.preemptor.run())
            tasks.create_task(self._events.run())
            tasks.create_task(self._caretaker.keep_labels())
            tasks.create_task(self._caretaker.clear_spent_locks())

    def filter(self, offer: Offer) -> Decision:
        applicant = read_applicant(offer.pod, self.ledger.settings)
        if applicant is None:
            return Decision(offer.names)
        if bound := self.ledger.bound.get(applicant.uid):
            # kube-scheduler gave up on a Binding that landed, and has not seen it yet.
            return Decision([bound.node] if bound.node in offer.names else [])
        self.ledger.release(applicant.uid)
        options, offered = self.mirror.chooser.options(applicant), frozenset(offer.names)
        holding = options.best(offered)
        if holding is None:
            return self._refuse(offer.pod, options, offered)
        decision = Decision([holding.node])
        every_node = has_soft_preferences(offer.pod) and applicant.uid not in self.ledger.holds
        if every_node or len(offered) <= _MOST_NODES_ALWAYS_EXPLAINED:
            fitting = [node for _, node in options.fitting(offered)]
            decision.fitting = fitting if every_node else decision.fitting
            if len(offered) <= _MOST_NODES_ALWAYS_EXPLAINED:
                _explain(decision, options, offered.difference(fitting))
        self.ledger.reserve(holding, time.time() + RESERVATION_SECONDS)
        self.waker.forget(applicant.uid)
        self._events.record(
            applicant, "FilteringSucceed", f"best of {counted(len(offered), 'node')}: {holding.node}"
        )
        return decision

    def _refuse(self, pod: Pod, options: Options, offered: frozenset[str]) -> Decision:
        decision = Decision([])
        _explain(decision, options, offered)
        texts = Counter(decision.failed.values()) + Counter(decision.unresolvable.values())
        summary = "; ".join(
            f"{counted(nodes, 'node')}: {text}" for text, nodes in texts.most_common(_MOST_REASONS_IN_EVENT)
        )
        by_quota = options.over_quota is not None or Reason.QUOTA in decision.reasons
        if self.waker.refused(options.applicant, offered, summary, by_quota):
            self._events.record(pod, "FilteringFailed", f"no node fits. {summary}", warning=True)
        if self.ledger.settings.preemption and not by_quota:
            self.preemptor.consider(options.applicant, frozenset(decision.failed))
        return decision

    def prioritize(self, offer: Offer) -> dict[str, int]:
        scores = dict.fromkeys(offer.names, 0)
        applicant = read_applicant(offer.pod, self.ledger.settings)
        ranked = list(self.mirror.chooser.options(applicant).with_room(scores)) if applicant else []
        if ranked:
            best, spread = ranked[0][0], ranked[-1][0] - ranked[0][0]
            for rank, node in ranked:
                scores[node] = (
                    _TOP_SCORE - round((_TOP_SCORE - 1) * (rank - best) / spread) if spread else _TOP_SCORE
                )
        return scores

    async def bind(self, request: BindRequest) -> None:
        fields = {"pod": f"{request.namespace}/{request.name}", "node": request.node}
        try:
            holding = await self._binder.bind(request)
        except BindError as error:
            log.warning("not bound", extra=fields | {"cause": str(error)})
            self._events.record(request, "BindingFailed", str(error), warning=True)
            raise
        if holding:
            devices = _devices(holding)
            log.info("bound", extra=fields | {"devices": devices})
            self._events.record(request, "BindingSucceed", f"bound to {request.node} with {devices}")


def _explain(decision: Decision, options: Options, nodes: frozenset[str]) -> None:
    seen = set()
    for node in sorted(nodes):
        rejection = options.rejection(node)
        (decision.unresolvable if rejection.permanent else decision.failed)[node] = rejection.text
        if rejection.text not in seen:
            seen.add(rejection.text)
            decision.reasons.update(shortfall.reason for shortfall in rejection.refusal.shortfalls)


def _devices(holding: Holding) -> str:
    return ", ".join(use.device for use in holding.uses)
