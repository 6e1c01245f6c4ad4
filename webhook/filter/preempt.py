"""Chooses the victims for a group that fits nowhere."""

from collections.abc import Sequence

from msgspec import Struct

from webhook.filter.fit import fit
from webhook.filter.group import Seat, place_group
from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.filter.victims import Budget, Cost, Victims, VictimSearch, cost, stands_in_way, without
from webhook.model.device import NodeState
from webhook.model.group import Group
from webhook.model.holding import Holding

# After this many tries of Fit, a node is looked at only if it might cost a lower priority.
_MOST_FITS = 600
# A pod that is still there this long after its grace period is stuck, and no room to count on.
_OVERDUE_SECONDS = 60


def plan_preemption(
    simulation: Simulation, group: Group, now: float, budgets: Sequence[Budget] = ()
) -> list[Seat]:
    """Prefers the lowest highest priority, then the fewest pods, then the youngest."""
    if not may_preempt(simulation, group):
        return []
    start = simulation.mark()
    seats = place_group(simulation, group, _Evictions(group, now, budgets))
    simulation.roll_back(start)
    return seats if any(seat.victims for seat in seats) else []


def may_preempt(simulation: Simulation, group: Group) -> bool:
    lowest = min(simulation.ledger.priorities, default=group.priority)
    return lowest < group.priority and all(member.applicant.may_preempt for member in group.members)


def to_evict(seats: Sequence[Seat]) -> list[Holding]:
    """A victim that is terminating already is only waited for."""
    return [victim for seat in seats for victim in seat.victims if victim.ends_by is None]


class _Prospect(Struct):
    least: Cost  # No set of victims on this node costs less.
    state: NodeState
    search: VictimSearch
    leaving: Victims


class _Evictions:
    def __init__(self, group: Group, now: float, budgets: Sequence[Budget]) -> None:
        self._priority = group.priority
        self._now = now
        self._budgets = budgets
        self._protected = {uid for budget in budgets if budget.allowed < 1 for uid in budget.pods}

    def cost(self, victims: Victims) -> Cost:
        return cost([victim for victim in victims if victim.ends_by is None])

    def make_room(self, options: Options) -> Seat | None:
        if options.over_quota:
            return None
        states = filter(None, map(options.simulation.state, options.nodes))
        prospects = [found for state in states if (found := self._prospect(options, state))]
        prospects.sort(key=lambda prospect: (prospect.least, prospect.state.info.name))
        best: tuple[Cost, Seat] | None = None
        fits_tried = 0
        for prospect in prospects:
            least = prospect.least
            if best and (least >= best[0] or (fits_tried >= _MOST_FITS and least[0] >= best[0][0])):
                break
            evict = prospect.search.cheapest(best[0] if best else None) if least[1] else ()
            fits_tried += prospect.search.fits_tried
            if evict is None or (best and cost(evict) >= best[0]):
                continue
            if seat := self._seat(options, prospect, evict):
                best = cost(evict), seat
        return best[1] if best else None

    def _prospect(self, options: Options, state: NodeState) -> _Prospect | None:
        demand = options.applicant.demand
        lower = [
            pod
            for pod in state.holdings
            if pod.priority < self._priority and pod.bound and stands_in_way(pod, demand)
        ]
        if not lower or not options.ever_fits(state.info):
            return None
        leaving = [
            pod for pod in lower if pod.ends_by is not None and self._now < pod.ends_by + _OVERDUE_SECONDS
        ]
        candidates = [pod for pod in lower if pod.ends_by is None and pod.uid not in self._protected]
        search = VictimSearch(options, state, candidates, self._budgets, leaving)
        least = cost(()) if leaving and search.suffices(()) else search.least_cost()
        return _Prospect(least, state, search, leaving) if least else None

    def _seat(self, options: Options, prospect: _Prospect, evict: Victims) -> Seat | None:
        state, leaving = prospect.state, prospect.leaving
        victims = (*evict, *(VictimSearch(options, state, (), (), evict).spare(leaving) if leaving else ()))
        placement = fit(without(state, victims), options.applicant.demand)
        holding = placement.holding(options.applicant) if placement else None
        return (
            Seat(holding, victims) if holding and victims and not options.allowance.refuses(holding) else None
        )
