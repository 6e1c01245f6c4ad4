"""The extender's verbs, over one mirror of the cluster."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from webhook.filter.group import place_group
from webhook.filter.options import Options
from webhook.kube.api import Api
from webhook.kube.events import Events
from webhook.kube.mirror import Clock, Mirror
from webhook.model.booking import Booking
from webhook.model.demand import Applicant
from webhook.model.gang import Gang
from webhook.model.group import Member, alone
from webhook.model.policy import Settings
from webhook.model.reasons import Reason, Refusal
from webhook.model.text import counted
from webhook.report.wording import closeness, describe
from webhook.scheduler.bind import BIND_SECONDS, RESERVATION_SECONDS, Binder, BindError
from webhook.scheduler.caretaker import Caretaker
from webhook.scheduler.gangs import Gangs, Wait
from webhook.scheduler.lock import NodeLocks
from webhook.scheduler.preemptor import Preemptor
from webhook.scheduler.queue import Queue, Refused
from webhook.scheduler.timekeeper import Timekeeper
from webhook.wire.demands import read_applicant
from webhook.wire.extender import BindRequest, Offer
from webhook.wire.hosts import has_soft_preferences
from webhook.wire.objects import Pod

# kube-scheduler reads refusals only when nothing fits. For a few nodes they cost little, and help people.
_MOST_NODES_ALWAYS_EXPLAINED = 64
_MOST_REASONS_IN_EVENT = 5
_TOP_SCORE = 10
# Inside the 10 minutes that the chart has kube-scheduler wait for a bind.
_LONG_BIND_SECONDS = 540
_OUTDATED = (
    "kube-scheduler is not configured for gangs: members with no device are bound alone, a large gang "
    "may time out, and kube-scheduler may evict pods for one member. Upgrade the chart"
)

log = logging.getLogger(__name__)


class Decision(Struct):
    fitting: list[str]
    failed: dict[str, str] = {}
    unresolvable: dict[str, str] = {}
    reasons: set[Reason] = set()


class Scheduler:
    def __init__(self, api: Api, settings: Settings, lock_timeout: float, clock: Clock) -> None:
        self.mirror = mirror = Mirror(api, settings, clock)
        self.ledger = mirror.ledger
        locks = NodeLocks(mirror, lock_timeout)
        self._events = Events(api, clock)
        self._binder = Binder(mirror, locks)
        self._caretaker = Caretaker(mirror, locks, self._events)
        self.gangs = Gangs(mirror, self._binder)
        self.queue = Queue(mirror, self.gangs)
        self.timekeeper = Timekeeper(mirror, self.gangs, self.queue, self._events)
        self.preemptor = Preemptor(mirror, self._events)
        self._told_of_config: set[str] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for worker in (
                self.mirror,
                self.queue,
                self.timekeeper,
                self.preemptor,
                self._events,
                self._caretaker,
            ):
                tasks.create_task(worker.run())
            tasks.create_task(self.gangs.launches.run())
            tasks.create_task(self.gangs.makers.run())

    def filter(self, offer: Offer, set_for_gangs: bool = True) -> Decision:
        applicant = read_applicant(offer.pod, self.ledger.settings)
        if applicant is None:
            return Decision(offer.names)
        if bound := self.ledger.bound.get(applicant.uid):
            # kube-scheduler gave up on a Binding that landed, and has not seen it yet.
            return Decision([bound.node] if bound.node in offer.names else [])
        self.timekeeper.before_filter()
        self.queue.keep_room_above(applicant.priority)
        if applicant.gang:
            self.mirror.adopt(offer.pod)
        if (
            gang := self.gangs.gang_of(applicant)
        ) and applicant.scheduler == self.ledger.settings.scheduler_name:
            if not set_for_gangs:
                self._tell_of_config(gang, applicant)
            return self._filter_member(offer, gang, applicant)
        return self._filter_alone(offer, applicant) if applicant.demand.chips else Decision(offer.names)

    def _filter_member(self, offer: Offer, gang: Gang, pod: Applicant) -> Decision:
        offered = frozenset(offer.names)
        outcome = self.gangs.filter(gang, pod, offered)
        if not isinstance(outcome, Wait):
            nodes, others = outcome
            self.queue.refused.pop(pod.uid, None)
            self.queue.wake(others)
            if others:
                self._events.record(
                    pod, "FilteringSucceed", f"planned {counted(len(others), 'member')} of gang {gang.name}"
                )
            return Decision(nodes)
        entry = Refused(pod, offer.pod.version, offered, self.ledger.changes.version, outcome.why)
        entry.wake_at, entry.lacked_members = outcome.until, outcome.group is None
        # While a gang is being made, each new member changes the count. Only the first one is told.
        if self.queue.add(entry) and (len(gang.waiting) >= gang.missing or pod in gang.waiting[:1]):
            self._events.record(pod, "FilteringFailed", outcome.why, warning=True)
        if outcome.group:
            self._consider_preemption(pod)
        # As unresolvable, so that kube-scheduler's own preemption leaves these nodes alone.
        return Decision([], {}, dict.fromkeys(offer.names, f"{Reason.GANG} ({outcome.why})"), {Reason.GANG})

    def _tell_of_config(self, gang: Gang, pod: Applicant) -> None:
        if gang.key not in self._told_of_config:
            self._told_of_config = {key for key in self._told_of_config if self.ledger.gangs.get(key)} | {
                gang.key
            }
            self._events.record(pod, "GangConfigOutdated", _OUTDATED, warning=True)

    def _consider_preemption(self, member: Applicant) -> None:
        if self.ledger.settings.preemption and (group := self.gangs.widest_group(member, None, "preemption")):
            self.preemptor.consider(group)

    def may_evict_for(self, pod: Pod, nodes: frozenset[str]) -> bool:
        """kube-scheduler would evict for one member, whether or not its gang could then run."""
        self.mirror.adopt(pod)
        applicant = self.ledger.waiting.get(pod.uid)
        if applicant is None or (gang := self.gangs.gang_of(applicant)) is None:
            return True
        self.gangs.note_reachable(gang, applicant, nodes)
        self._consider_preemption(applicant)
        return False

    def _filter_alone(self, offer: Offer, applicant: Applicant) -> Decision:
        bookings = self.ledger.bookings
        if (earlier := bookings.get(applicant.uid)) and earlier.purpose == "binding":
            bookings.put(applicant.uid, None)
        group = alone(applicant, frozenset(offer.names), vouched=True)
        [member] = group.members
        simulation = self.mirror.simulation().as_seen_by(group)
        start = simulation.mark()
        seats = place_group(simulation, group)
        simulation.roll_back(start)
        if not seats:
            return self._refuse(offer.pod, Options(simulation, member))
        holding = seats[0].holding
        decision = Decision([holding.node])
        every_node = has_soft_preferences(offer.pod) and member.preferred is None
        few_nodes = len(offer.names) <= _MOST_NODES_ALWAYS_EXPLAINED
        if every_node or few_nodes:
            options = Options(simulation, member)
            decision.fitting = list(options.fitting()) if every_node else decision.fitting
            _explain(decision, options, member.offered if few_nodes else ())
        bookings.put(applicant.uid, Booking(holding, "binding", self.mirror.now() + RESERVATION_SECONDS))
        self.queue.refused.pop(applicant.uid, None)
        self._events.record(
            applicant, "FilteringSucceed", f"best of {counted(len(offer.names), 'node')}: {holding.node}"
        )
        return decision

    def _refuse(self, pod: Pod, options: Options) -> Decision:
        decision, applicant = Decision([]), options.applicant
        refusals = _explain(decision, options, options.nodes)
        texts = Counter(decision.failed.values()) + Counter(decision.unresolvable.values())
        summary = "; ".join(
            f"{counted(nodes, 'node')}: {text}" for text, nodes in texts.most_common(_MOST_REASONS_IN_EVENT)
        )
        by_quota = options.over_quota is not None or Reason.QUOTA in decision.reasons
        offered, version = frozenset(options.nodes), self.ledger.changes.version
        # Each call takes the search further, but only with a ranking that is kept.
        go_on = not options.is_settled and self.mirror.rankings.remembers(applicant.demand)
        if self.queue.add(
            Refused(applicant, pod.version, offered, version, summary, by_quota, 0 if go_on else math.inf)
        ):
            closest = max(refusals, key=lambda why: (not why.permanent, closeness(why)), default=None)
            words = closest and describe(closest, applicant.demand, self.ledger.settings.catalogue)
            plainly = f". On the closest node, {words}" if words else ""
            self._events.record(pod, "FilteringFailed", f"no node fits. {summary}{plainly}", warning=True)
        if self.ledger.settings.preemption and not by_quota and options.is_settled:
            self.preemptor.consider(alone(applicant, frozenset(decision.failed), vouched=True))
        return decision

    def prioritize(self, offer: Offer) -> dict[str, int]:
        scores = dict.fromkeys(offer.names, 0)
        applicant = read_applicant(offer.pod, self.ledger.settings)
        if applicant is None or not applicant.demand.chips:
            return scores
        simulation = self.mirror.simulation().as_seen_by(alone(applicant, scores.keys()))
        if ranked := list(Options(simulation, Member(applicant, scores.keys())).with_room()):
            best, spread = ranked[0][0], ranked[-1][0] - ranked[0][0]
            for rank, node in ranked:
                scores[node] = (
                    _TOP_SCORE - round((_TOP_SCORE - 1) * (rank - best) / spread) if spread else _TOP_SCORE
                )
        return scores

    async def bind(self, request: BindRequest, set_for_gangs: bool = True) -> None:
        fields = {"pod": f"{request.namespace}/{request.name}", "node": request.node}
        clock, launches = asyncio.get_running_loop().time, self.gangs.launches
        deadline = clock() + (_LONG_BIND_SECONDS if set_for_gangs else BIND_SECONDS)
        try:
            pod = self.ledger.waiting.get(request.uid)
            if pod and pod.scheduler == self.ledger.settings.scheduler_name and self.gangs.gang_of(pod):
                await launches.gather(request, (deadline - clock()) / 2)
            holding = await self._binder.bind(request, deadline - clock())
        except BindError as error:
            log.warning("not bound", extra=fields | {"cause": str(error)})
            self._events.record(request, "BindingFailed", str(error), warning=True)
            raise
        finally:
            launches.leave(request.uid)
        if holding:
            devices = ", ".join(use.device for use in holding.uses)
            log.info("bound", extra=fields | {"devices": devices})
            self._events.record(request, "BindingSucceed", f"bound to {request.node} with {devices}")


def _explain(decision: Decision, options: Options, nodes: Iterable[str]) -> list[Refusal]:
    """Puts each node's refusal in the decision, and returns the distinct ones."""
    texts: dict[Refusal, str] = {}
    for node in sorted(nodes):
        if why := options.refusal(node):
            text = texts.get(why) or texts.setdefault(why, why.text)
            (decision.unresolvable if why.permanent else decision.failed)[node] = text
    decision.reasons = {shortfall.reason for why in texts for shortfall in why.shortfalls}
    return list(texts)
