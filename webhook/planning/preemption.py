"""Chooses the victims for a group that fits nowhere."""

from collections.abc import Sequence

from msgspec import Struct

from webhook.filter.fit import fit
from webhook.filter.options import Options
from webhook.filter.placing import Candidate, Cost, place_group, victims_of
from webhook.filter.simulation import Simulation
from webhook.model.allocation import Allocation
from webhook.model.group import Group
from webhook.model.node import NodeState, without
from webhook.planning.victims import Budget, Victims, VictimSearch, cost, stands_in_way, within

# After this many tries of Fit, a node is looked at only if it might cost a lower priority.
_MOST_FITS = 600
# A pod that is still there this long after its grace period is stuck, and no room to count on.
_OVERDUE_SECONDS = 60
_MOST_SPARED = 32


def plan_preemption(
    simulation: Simulation, group: Group, now: float, budgets: Sequence[Budget] = ()
) -> list[Candidate]:
    """The group's candidates with the victims of lowest priority, then the fewest, then the youngest."""
    if not may_preempt(simulation, group):
        return []
    start, plans = simulation.mark(), []
    # A victim gang is dear for one member, but may be the cheapest way to place several.
    for shared in (False, True) if len(group.members) > 1 and simulation.cache.gangs.all() else (False,):
        candidates = place_group(simulation, group, _Evictions(simulation, group, now, budgets, shared))
        simulation.roll_back(start)
        if victims_of(candidates):
            plans.append(_spared(simulation, group, candidates) if len(candidates) > 1 else candidates)
    return min(plans, key=lambda candidates: cost(to_evict(candidates)), default=[])


def may_preempt(simulation: Simulation, group: Group) -> bool:
    lowest = min(simulation.cache.priorities, default=group.priority)
    return lowest < group.priority and all(member.pod.may_preempt for member in group.members)


def is_leaving(pod: Allocation, now: float) -> bool:
    return pod.ends_by is not None and now < pod.ends_by + _OVERDUE_SECONDS


def to_evict(candidates: Sequence[Candidate]) -> list[Allocation]:
    """The victims that are not terminating already."""
    return [victim for victim in victims_of(candidates) if victim.ends_by is None]


def _spared(simulation: Simulation, group: Group, candidates: list[Candidate]) -> list[Candidate]:
    """The candidates without the victims that a later member's victims have made needless."""
    units: dict[str, list[Allocation]] = {}
    for victim in to_evict(candidates):
        units.setdefault(victim.gang.key if victim.gang else victim.uid, []).append(victim)
    start = simulation.mark()
    for unit in sorted(units.values(), key=cost, reverse=True)[:_MOST_SPARED]:
        others = [victim for victim in victims_of(candidates) if victim not in unit]
        for victim in others:
            simulation.remove(victim)
        if others and (fewer := place_group(simulation, group)):
            candidates = [Candidate(fewer[0].allocation, others), *fewer[1:]]
        simulation.roll_back(start)
    return candidates


class _Prospect(Struct):
    least: Cost  # No set of victims on this node costs less.
    state: NodeState
    search: VictimSearch
    leaving: Victims
    evict: Victims | None = None  # Once it is known.


class _Evictions:
    def __init__(
        self, simulation: Simulation, group: Group, now: float, budgets: Sequence[Budget], shared: bool
    ) -> None:
        self._gangs = simulation.cache.gangs
        self._priority = group.priority
        self._own_gang = group.gang
        self._now = now
        self._budgets = budgets
        self._shared = shared
        self._protected = {uid for budget in budgets if budget.allowed < 1 for uid in budget.pods}
        self._known: dict[object, dict[str, tuple[NodeState, list[_Prospect]]]] = {}

    def cost(self, victims: Victims) -> Cost:
        return cost([victim for victim in victims if victim.ends_by is None])

    def make_room(self, options: Options, gone: Victims) -> Candidate | None:
        if options.over_quota:
            return None
        taken = {victim.uid for victim in gone if victim.ends_by is None}
        budgets = tuple(Budget(each.pods, each.allowed - len(each.pods & taken)) for each in self._budgets)
        best: tuple[Cost, _Prospect] | None = None
        fits_tried = 0
        for prospect in self._prospects(options, budgets):
            least = prospect.least
            if best and (least >= best[0] or (fits_tried >= _MOST_FITS and least[0] >= best[0][0])):
                break
            if prospect.evict is None:
                before = prospect.search.fits_tried
                prospect.evict = prospect.search.cheapest(best[0] if best else None) if least[1] else ()
                fits_tried += prospect.search.fits_tried - before
            if prospect.evict is not None and within(whole := self._whole(prospect.evict), budgets):
                price = cost(prospect.evict if self._shared else whole)
                if (best is None or price < best[0]) and self._is_within_quota(options, prospect):
                    best = price, prospect
        return self._candidate(options, best[1]) if best else None

    def _prospects(self, options: Options, budgets: tuple[Budget, ...]) -> list[_Prospect]:
        """The nodes where victims might make room, the most promising first. Like members share them."""
        known = self._known.setdefault((options.pod.demand, options.pod.host.requests, budgets), {})
        prospects = []
        for node in options.nodes:
            if state := options.simulation.state(node):
                if node not in known or known[node][0] is not state:
                    known[node] = state, self._on_node(options, state, budgets)
                prospects += known[node][1]
        return sorted(prospects, key=lambda prospect: (prospect.least, prospect.state.info.name))

    def _on_node(self, options: Options, state: NodeState, budgets: Sequence[Budget]) -> list[_Prospect]:
        demand = options.pod.demand
        lower = [
            pod
            for pod in state.allocations
            if pod.priority < self._priority and pod.bound and stands_in_way(pod, demand)
        ]
        if not lower or not options.ever_fits(state.info):
            return []
        leaving = [pod for pod in lower if is_leaving(pod, self._now)]
        staying = [pod for pod in lower if pod.ends_by is None and self._may_evict(pod)]
        lone = [pod for pod in staying if not pod.gang]
        in_gangs = [pod for pod in staying if pod.gang and self._may_take_gang_of(pod)]
        prospects = []
        for candidates in (lone, lone + in_gangs) if in_gangs else (lone,):
            search = VictimSearch(options, state, candidates, budgets, leaving)
            if least := cost(()) if leaving and search.suffices(()) else search.least_cost():
                prospects.append(_Prospect(least, state, search, leaving))
        return prospects

    def _may_evict(self, pod: Allocation) -> bool:
        return pod.uid not in self._protected and pod.workload is None

    def _may_take_gang_of(self, pod: Allocation) -> bool:
        is_own = pod.gang is not None and pod.gang.key == self._own_gang
        return not is_own and all(
            each.priority < self._priority and self._may_evict(each) for each in self._whole([pod])
        )

    def _whole(self, victims: Victims) -> Victims:
        """The victims with all the rest of their gangs, which are of no use without one member."""
        gangs = filter(
            None, (self._gangs.get(key) for key in sorted({pod.gang.key for pod in victims if pod.gang}))
        )
        return [pod for pod in victims if not pod.gang] + [pod for gang in gangs for pod in gang.bound]

    def _is_within_quota(self, options: Options, prospect: _Prospect) -> bool:
        return not options.quota.limits or self._candidate(options, prospect) is not None

    def _candidate(self, options: Options, prospect: _Prospect) -> Candidate | None:
        state, leaving, evict = prospect.state, prospect.leaving, self._whole(prospect.evict or ())
        here = [victim for victim in evict if victim.node == state.info.name]
        victims = (*evict, *(VictimSearch(options, state, (), (), here).spare(leaving) if leaving else ()))
        placement = fit(without(state, victims), options.pod.demand)
        allocation = placement.allocation(options.pod) if placement else None
        if allocation and victims and not options.quota.refuses(allocation):
            return Candidate(allocation, victims)
        return None
