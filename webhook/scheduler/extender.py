"""The extender's verbs, and the workers behind them."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Iterable, Set

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.options import Options
from webhook.filter.placing import place_group
from webhook.kube.api import Api
from webhook.kube.events import Events
from webhook.kube.informers import Clock, Informers
from webhook.kube.isolation import isolated
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.gang import Gang
from webhook.model.group import Group, Member, alone
from webhook.model.policy import Settings
from webhook.model.reasons import Reason, Refusal
from webhook.model.reservation import Purpose
from webhook.model.text import counted
from webhook.planning.host_preemption import HostPreemption
from webhook.report.wording import closeness, describe
from webhook.scheduler.bind import BIND_SECONDS, RESERVATION_SECONDS, Binder, BindError, PassingBindError
from webhook.scheduler.gang.owners import Owners
from webhook.scheduler.gang.permit import Permits
from webhook.scheduler.gang.planner import GangPlanner, Wait
from webhook.scheduler.gang.recovery import Recovery
from webhook.scheduler.gang.successors import Successors
from webhook.scheduler.health import DeviceHealth
from webhook.scheduler.kueue.check import AdmissionCheck
from webhook.scheduler.leader import Leader
from webhook.scheduler.lock import NodeLocks
from webhook.scheduler.nodes import NodeController
from webhook.scheduler.preemption import Preemptor
from webhook.scheduler.queue import Queue, Refused
from webhook.scheduler.records import Records
from webhook.scheduler.refusal_events import RefusalEvents
from webhook.scheduler.replacer import Replacer
from webhook.scheduler.reservations import Reservations
from webhook.scheduler.waiters import WaiterReviews
from webhook.wire.demands import read_pending_pod
from webhook.wire.extender import BindRequest, Eviction, Offer
from webhook.wire.hosts import has_soft_preferences
from webhook.wire.objects import Pod

# kube-scheduler reads refusals only when nothing fits. For a few nodes they cost little, and help people.
_MOST_NODES_ALWAYS_EXPLAINED = 64
_MOST_REASONS_IN_EVENT = 5
_TOP_SCORE = 10
_TICK_SECONDS = 0.25
_RENEWAL_SECONDS = 30  # For a new leader to hear of the waiters that an earlier one reserved for.
# Inside the 10 minutes that the chart has kube-scheduler wait for a bind.
_LONG_BIND_SECONDS = 540
_MOST_BIND_TRIES = 5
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
        self.informers = informers = Informers(api, settings, clock, for_scheduler=True)
        self.cache = informers.cache
        locks = NodeLocks(informers, lock_timeout)
        self._events = Events(api, clock)
        self._refusal_events = RefusalEvents(self._events)
        self._leader = Leader(api, settings.namespace)
        self._reservations = reservations = Reservations(self.cache)
        self._records = records = Records(informers, reservations)
        self._binder = Binder(informers, locks, reservations)
        owners = Owners(informers)
        self._helpers = self._events, owners, NodeController(informers, locks)
        self.gangs = GangPlanner(informers, self._binder, Permits(informers, reservations, records), owners)
        self.recovery = Recovery(informers, reservations, self.gangs, owners, self._leader, self._events)
        self._successors = Successors(informers, reservations, self.gangs)
        self._health = DeviceHealth(informers, self._events, lambda: self._leader.leads)
        self.replacer = Replacer(informers, reservations, records, self._leader, self._events)
        self.queue = Queue(informers, self.gangs, reservations)
        self.waiters = WaiterReviews(informers, reservations, self._events, self._widest_group)
        self.preemptor = Preemptor(informers, records, self._events)
        self.check = AdmissionCheck(informers, reservations, self.waiters, self._leader)
        self._told_of_config: set[str] = set()
        self._offered: dict[str, Set[str]] = {}  # By UID, from a lone pod's filter call until its bind.

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for worker in (
                self.informers,
                self._leader,
                self.queue,
                self.preemptor,
                self._health,
                *self._helpers,
            ):
                tasks.create_task(worker.run())
            await self.informers.until(lambda: self.informers.unsynced is None)
            tasks.create_task(self._sweep())
            tasks.create_task(self._lead())
            if self.cache.settings.kueue:
                tasks.create_task(self.check.run())

    async def _sweep(self) -> None:
        """Does the work that goes by the clock, for the pods that this replica was asked about."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with isolated("sweeping gangs' plans"):
                self.gangs.permits.sweep()
            self._refusal_events.advance(_TICK_SECONDS, self.queue.refused.keys())
            self._offered = {
                uid: each for uid, each in self._offered.items() if self._reservations.binding_of(uid)
            }

    async def _lead(self) -> None:
        """Does the work that goes by the clock, and that only one replica may do, while this one leads."""
        disown_at = math.inf
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = self.informers.now()
            if not self._leader.leads:
                self._reservations.release_idle()
                self.waiters.forget()
                disown_at = math.inf
                continue
            if disown_at == math.inf:
                disown_at = now + _RENEWAL_SECONDS * bool(self.cache.settings.reserve_after)
            if now >= disown_at:
                self._reservations.disown_records()
                disown_at = now + _RENEWAL_SECONDS
            self.waiters.review()
            await self.recovery.review()
            await self._successors.review()
            await self.replacer.review()
            await self._records.flush()

    def _widest_group(self, pod: PendingPod) -> Group | None:
        refused = self.queue.refused.get(pod.uid)
        return self.gangs.widest_group(pod, refused.offered if refused else None, "reservation")

    def filter(self, offer: Offer, set_for_gangs: bool = True) -> Decision:
        self._leader.note_call()
        pending = read_pending_pod(offer.pod, self.cache.settings)
        if pending is None:
            return Decision(offer.names)
        if bound := self.cache.bound.get(pending.uid):
            # kube-scheduler gave up on a Binding that landed, and has not seen it yet.
            return Decision([bound.node] if bound.node in offer.names else [])
        self.recovery.before_first_filter()
        self.waiters.before_filter()
        self.queue.reserve_above(pending.priority)
        known = self.cache.waiting.get(pending.uid)
        if pending.gang or (known and known.host.is_gated):
            self.informers.adopt(offer.pod)
        if pending.uid in self.cache.ungated:
            pending = self.cache.waiting.get(pending.uid, pending)
        if (gang := self.gangs.gang_of(pending)) and pending.scheduler == self.cache.settings.scheduler_name:
            if not set_for_gangs:
                self._tell_of_config(gang, pending)
            return self._filter_member(offer, gang, pending)
        decision = self._filter_alone(offer, pending) if pending.demand.chips else Decision(offer.names)
        # kube-scheduler copies each failed node to look for victims, and finds none where its filters passed.
        # For a pod whose nominated node is unresolvable, though, it would evict again.
        if set_for_gangs and not offer.pod.nominated_node:
            return replace(decision, failed={}, unresolvable=decision.failed | decision.unresolvable)
        return decision

    def _filter_member(self, offer: Offer, gang: Gang, pod: PendingPod) -> Decision:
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
        entry = Refused(pod, offer.pod.version, offered, self.cache.changes.version, outcome.why)
        entry.wake_at, entry.lacked_members = outcome.until, not outcome.lacks_room
        # While a gang is being made, each new member changes the count. Only the first one is told.
        if self.queue.add(entry) and (len(gang.waiting) >= gang.missing or pod in gang.waiting[:1]):
            self._refusal_events.record(pod, outcome.why)
        if outcome.group:
            self._consider_preemption(pod)
        # As unresolvable, so that kube-scheduler's own preemption leaves these nodes alone.
        return Decision([], {}, dict.fromkeys(offer.names, f"{Reason.GANG} ({outcome.why})"), {Reason.GANG})

    def _tell_of_config(self, gang: Gang, pod: PendingPod) -> None:
        if gang.key not in self._told_of_config:
            self._told_of_config = {gang.key, *filter(self.cache.gangs.get, self._told_of_config)}
            self._events.record(pod, "GangConfigOutdated", _OUTDATED, warning=True)

    def _consider_preemption(self, member: PendingPod) -> None:
        if self.cache.settings.preemption and (group := self.gangs.widest_group(member, None, "preemption")):
            self.preemptor.consider(group)

    def may_evict_for(self, asked: Eviction) -> list[str]:
        """The nodes on which kube-scheduler may evict its victims for a pod.

        None will do for a gang's member, as the rest might not run, and nor will one with a pod of Kueue's.
        """
        self.informers.adopt(asked.pod)
        pending, bound = self.cache.waiting.get(asked.pod.uid), self.cache.bound
        if pending and (gang := self.gangs.gang_of(pending)):
            self.gangs.note_reachable(gang, pending, frozenset(asked.victims))
            self._consider_preemption(pending)
            return []
        allowed = {
            node: [bound[uid] for uid in uids if uid in bound]
            for node, uids in asked.victims.items()
            if not any(uid in bound and bound[uid].workload for uid in uids) and node not in self.cache.spares
        }
        if not (allowed and pending and pending.demand.chips):
            return list(allowed)
        # When no node passes kube-scheduler's own filters, ours is not called, and the last offer is old.
        last = self.queue.refused.get(pending.uid)
        offered = last.offered if last and last.pod_version == asked.pod.version else frozenset()
        proposal = HostPreemption(pending, allowed, asked.over_budget, offered - asked.victims.keys())
        if not (nodes := self.preemptor.nodes_for_kube_scheduler(proposal)):
            self.queue.add_nodes(pending, allowed.keys())
        return nodes

    def _filter_alone(self, offer: Offer, pending: PendingPod) -> Decision:
        self._reservations.release([pending.uid], Purpose.BINDING)
        group = alone(pending, frozenset(offer.names), passed_filters=True)
        [member] = group.members
        simulation = self.informers.simulation().as_seen_by(group)
        start = simulation.mark()
        candidates = place_group(simulation, group)
        simulation.roll_back(start)
        if not candidates:
            return self._refuse(offer.pod, Options(simulation, member))
        allocation = candidates[0].allocation
        decision = Decision([allocation.node])
        every_node = has_soft_preferences(offer.pod) and member.preferred is None
        few_nodes = len(offer.names) <= _MOST_NODES_ALWAYS_EXPLAINED
        if every_node or few_nodes:
            options = Options(simulation, member)
            decision.fitting = list(options.fitting()) if every_node else decision.fitting
            _explain(decision, options, member.offered if few_nodes else ())
        self._reservations.for_binding(allocation, self.informers.now() + RESERVATION_SECONDS)
        self._offered[pending.uid] = member.offered
        self.queue.refused.pop(pending.uid, None)
        self._events.record(
            pending, "FilteringSucceed", f"best of {counted(len(offer.names), 'node')}: {allocation.node}"
        )
        return decision

    def _refuse(self, pod: Pod, options: Options) -> Decision:
        decision, pending = Decision([]), options.pod
        refusals = _explain(decision, options, options.member.offered)
        texts = Counter(decision.failed.values()) + Counter(decision.unresolvable.values())
        summary = "; ".join(
            f"{counted(nodes, 'node')}: {text}" for text, nodes in texts.most_common(_MOST_REASONS_IN_EVENT)
        )
        by_quota = options.over_quota is not None or Reason.QUOTA in decision.reasons
        offered, version = frozenset(options.nodes), self.cache.changes.version
        # Each call takes the search further, but only with a ranking that is kept.
        go_on = not options.is_settled and self.informers.rankings.remembers(pending)
        if self.queue.add(
            Refused(pending, pod.version, offered, version, summary, by_quota, 0 if go_on else math.inf)
        ):
            closest = max(refusals, key=lambda why: (not why.permanent, closeness(why)), default=None)
            words = closest and describe(closest, pending.demand, self.cache.settings.catalogue)
            plainly = f". On the closest node, {words}" if words else ""
            self._refusal_events.record(pending, f"no node fits. {summary}{plainly}")
        awaits_victims = pod.nominated_node and pod.nominated_node not in options.member.offered
        if self.cache.settings.preemption and not (by_quota or awaits_victims) and options.is_settled:
            if pod.nominated_node:
                self.preemptor.take_over_from_kube_scheduler(pod.uid)
            self.preemptor.consider(alone(pending, frozenset(decision.failed), passed_filters=True))
        return decision

    def prioritize(self, offer: Offer) -> dict[str, int]:
        scores = dict.fromkeys(offer.names, 0)
        pending = read_pending_pod(offer.pod, self.cache.settings)
        if pending is None or not pending.demand.chips:
            return scores
        simulation = self.informers.simulation().as_seen_by(alone(pending, scores.keys()))
        if ranked := list(Options(simulation, Member(pending, scores.keys())).with_room()):
            best, spread = ranked[0][0], ranked[-1][0] - ranked[0][0]
            for rank, node in ranked:
                scores[node] = (
                    _TOP_SCORE - round((_TOP_SCORE - 1) * (rank - best) / spread) if spread else _TOP_SCORE
                )
        return scores

    async def bind(self, request: BindRequest, set_for_gangs: bool = True) -> None:
        clock, permits = asyncio.get_running_loop().time, self.gangs.permits
        deadline = clock() + (_LONG_BIND_SECONDS if set_for_gangs else BIND_SECONDS)
        offered, pod = self._offered.pop(request.uid, frozenset()), self.cache.waiting.get(request.uid)
        is_member = bool(
            pod and pod.scheduler == self.cache.settings.scheduler_name and self.gangs.gang_of(pod)
        )
        # The chart's kube-scheduler backs off for long after a failed bind, so the next tries are made here.
        tries = _MOST_BIND_TRIES if set_for_gangs else 1
        for attempt in range(1, tries + 1):
            try:
                if is_member:
                    await permits.wait(request, (deadline - clock()) / 2)
                self._tell_bound(request, await self._binder.bind(request, deadline - clock()))
                return
            except BindError as error:
                fields = {"pod": f"{request.namespace}/{request.name}", "node": request.node}
                log.warning("not bound", extra=fields | {"cause": str(error)})
                self._events.record(request, "BindingFailed", str(error), warning=True)
                failure = error
            finally:
                permits.leave(request.uid)
            node = None
            if attempt < tries and clock() + 2 * BIND_SECONDS < deadline:
                if isinstance(failure, PassingBindError):
                    await asyncio.sleep(2 ** (attempt - 1))
                    node = request.node
                if pod and is_member:
                    node = await self._plan_again(pod, request.node)
                elif pod and not node:
                    node = self._reserve_another(pod, offered := offered - {request.node})
            if node is None:
                raise failure
            request = replace(request, node=node)

    def _may_move(self, pod: PendingPod) -> bool:
        """Whether a pod may go to another node that it was offered, without kube-scheduler judging afresh."""
        return pod.uid in self.cache.waiting and not pod.claims and not self.cache.unjudged(pod)

    async def _plan_again(self, pod: PendingPod, failed: str) -> str | None:
        """A member's node under a new plan for its gang, which any one of them may begin."""
        latest = self.informers.now() + BIND_SECONDS
        while self._may_move(pod) and (gang := self.gangs.gang_of(pod)):
            # kube-scheduler would not take the last plan, and holds this member's CPU until its bind ends.
            if gang.key in self.gangs.permits.backoffs:
                break
            outcome = self.gangs.filter_again(gang, pod)
            if not isinstance(outcome, Wait):
                nodes, others = outcome
                self.queue.wake(others)
                return failed if failed in nodes else next(iter(nodes), None)
            if outcome.until > latest:
                break
            await asyncio.sleep(max(outcome.until - self.informers.now(), _TICK_SECONDS))
        return None

    def _reserve_another(self, pod: PendingPod, offered: Set[str]) -> str | None:
        """One more of the nodes that kube-scheduler offered a lone pod."""
        cache = self.cache
        if not (offered and self._may_move(pod)):
            return None
        group = alone(pod, (cache.nodes_for(pod) & offered) - self._binder.stalled_nodes())
        for candidate in place_group(self.informers.simulation().as_seen_by(group), group):
            self._reservations.for_binding(candidate.allocation, self.informers.now() + RESERVATION_SECONDS)
            return candidate.allocation.node
        return None

    def _tell_bound(self, request: BindRequest, allocation: Allocation | None) -> None:
        if allocation:
            devices = ", ".join(use.device for use in allocation.uses)
            fields = {"pod": f"{request.namespace}/{request.name}", "node": request.node, "devices": devices}
            log.info("bound", extra=fields)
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
