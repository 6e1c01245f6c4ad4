"""Picks the node and the victims for a pod that fits nowhere."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from webhook.filter.assign import Effort
from webhook.filter.choose import Options
from webhook.filter.fit import fit
from webhook.filter.quota import Allowance
from webhook.filter.victims import Budget, Cost, Victims, VictimSearch, cost, stands_in_way, without
from webhook.model.device import NodeInfo, NodeState
from webhook.model.holding import Holding

# After this many tries of Fit, a node is looked at only if it might cost a lower priority.
_MOST_FITS = 600
# A pod that is still there this long after its grace period is stuck, and no room to count on.
_OVERDUE_SECONDS = 60


class Plan(Struct, frozen=True):
    node: NodeInfo
    holding: Holding  # What the preemptor will get.
    evict: Victims
    leaving: Victims  # Terminating already, and only waited for.


def plan_preemption(
    options: Options, offered: Iterable[str], now: float, budgets: Sequence[Budget] = ()
) -> Plan | None:
    """Prefers the lowest highest priority, then the fewest pods, then the youngest."""
    applicant, demand = options.applicant, options.applicant.demand
    if (
        not applicant.may_preempt
        or options.over_quota
        or not options.ledger.has_pods_below(applicant.priority)
    ):
        return None
    allowance = Allowance(options.ledger, applicant)
    effort = Effort()
    protected = {uid for budget in budgets if budget.allowed < 1 for uid in budget.pods}
    prospects: list[tuple[Cost, str, VictimSearch, NodeState, Victims]] = []
    for node in offered:
        state = options.state(node)
        if state is None or not options.ever_fits(node):
            continue
        lower = [
            pod
            for pod in state.holdings
            if pod.priority < applicant.priority and pod.standing == "bound" and stands_in_way(pod, demand)
        ]
        leaving: Victims = [
            pod for pod in lower if pod.ends_by is not None and now < pod.ends_by + _OVERDUE_SECONDS
        ]
        candidates = [pod for pod in lower if pod.ends_by is None and pod.uid not in protected]
        search = VictimSearch(
            without(state, leaving) if leaving else state, demand, candidates, budgets, effort
        )
        if least := cost(()) if leaving and search.suffices(()) else search.least_cost():
            prospects.append((least, node, search, state, leaving))
    prospects.sort(key=lambda prospect: prospect[:2])

    best: tuple[Cost, Plan] | None = None
    fits_tried = 0
    for least, _, search, state, leaving in prospects:
        if best and (least >= best[0] or (fits_tried >= _MOST_FITS and least[0] >= best[0][0])):
            break
        evict = search.cheapest(best[0] if best else None) if least[1] else ()
        fits_tried += search.fits_tried
        if evict is None or (best and cost(evict) >= best[0]):
            continue
        awaited = (
            VictimSearch(without(state, evict), demand, (), (), effort).spare(leaving) if leaving else ()
        )
        placement = fit(without(state, (*evict, *awaited)), demand)
        holding = placement.holding(applicant, "held") if placement else None
        if holding and (evict or awaited) and not allowance.refuses(holding):
            best = cost(evict), Plan(state.info, holding, evict, awaited)
    return best[1] if best else None
