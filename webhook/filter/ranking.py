"""Fit's verdict on each node for one demand, redone only where a node has changed."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Iterator, Set
from copy import copy

from msgspec.structs import astuple

from webhook.filter.assign import UNDECIDED, SearchBudget
from webhook.filter.fit import could_ever_fit, fit, refusal
from webhook.model.allocation import Allocation
from webhook.model.demand import Demand
from webhook.model.node import NodeInfo, NodeState, without
from webhook.model.reasons import Reason, Refusal, Shortfall
from webhook.state.cache import ClusterCache

# Rankings are dropped, least recently used first, past this many node verdicts in all.
_MOST_VERDICTS = 256_000
_MOST_RANKINGS = 256
_MOST_LISTED_DEVICES = 256
_MOST_SHARED_ANSWERS = 1024
_FEW_NODES = 64

_UNKNOWN_NODE = Refusal((Shortfall(Reason.NODE_UNKNOWN),))
_CUT_SHORT = Refusal((Shortfall(Reason.UNDECIDED),))


class Ranking:
    def __init__(self, demand: Demand, nodes: Set[str], version: int) -> None:
        self.version = version  # Of the cache.
        self.stale = set(nodes)  # Those with no verdict, or one that may be out of date.
        self.ranks: dict[str, float] = {}  # Those that fit. Lower is better.
        self._demand = demand
        self._order: list[tuple[float, str]] = []
        self._refusals: dict[str, Refusal] = {}
        self._shared: dict[Refusal, Refusal] = {}
        self._unreserved: dict[str, tuple[NodeState, Refusal | None]] = {}
        self._ever_fits: dict[object, bool] = {}

    def fork(self) -> "Ranking":
        other = copy(self)
        other.stale, other.ranks = set(self.stale), dict(self.ranks)
        other._order, other._refusals = list(self._order), dict(self._refusals)
        return other

    def refresh(
        self, nodes: Set[str], state_of: Callable[[str], NodeState | None], search_budget: SearchBudget
    ) -> None:
        """Runs Fit on the stale ones of these nodes. Those that the budget did not last for stay stale."""
        fewer, more = (self.stale, nodes) if len(self.stale) < len(nodes) else (nodes, self.stale)
        for node in sorted([node for node in fewer if node in more]):
            self._refusals.pop(node, None)
            if node in self.ranks:
                del self._order[bisect_left(self._order, (self.ranks.pop(node), node))]
            state = state_of(node)
            placement = fit(state, self._demand, search_budget) if state else None
            if placement:
                self.ranks[node] = placement.rank
                insort(self._order, (placement.rank, node))
            elif placement is UNDECIDED:
                self._refusals[node] = _CUT_SHORT
            if placement is not UNDECIDED or search_budget.steps_left > 0:
                self.stale.discard(node)

    def best_first(self, nodes: Set[str]) -> Iterator[tuple[float, str]]:
        if len(nodes) <= _FEW_NODES:
            return iter(sorted([(self.ranks[node], node) for node in nodes if node in self.ranks]))
        return (entry for entry in self._order if entry[1] in nodes)

    def refusal(
        self, node: str, state_of: Callable[[str], NodeState | None], search_budget: SearchBudget
    ) -> Refusal:
        """Why a node that is not in `ranks` is refused. Equal answers share one copy."""
        if known := self._refusals.get(node):
            return known
        state = state_of(node)
        if state is None:
            return _UNKNOWN_NODE
        why = refusal(state, self._demand, not self.ever_fits(state.info, search_budget), search_budget)
        if len(self._shared) >= _MOST_SHARED_ANSWERS:
            self._shared.clear()
        why = self._refusals[state.info.name] = self._shared.setdefault(why, why)
        return why

    def refusal_without(
        self, state: NodeState, reserved: list[Allocation], search_budget: SearchBudget
    ) -> Refusal | None:
        """Why a node's devices would be refused even without the room that is reserved on it, if at all."""
        known = self._unreserved.get(state.info.name)
        if known is None or known[0] is not state:
            if len(self._unreserved) >= _MOST_SHARED_ANSWERS:
                self._unreserved.clear()
            rest = without(state, reserved)
            is_refused = fit(rest, self._demand, search_budget) is None
            why = refusal(rest, self._demand, False, search_budget) if is_refused else None
            known = self._unreserved[state.info.name] = state, why
        return known[1]

    def ever_fits(self, info: NodeInfo, search_budget: SearchBudget) -> bool:
        if any(wanted.devices for wanted in self._demand.chips):
            return could_ever_fit(info, self._demand, search_budget)
        build = info.build
        if build not in self._ever_fits:
            if len(self._ever_fits) >= _MOST_SHARED_ANSWERS:
                self._ever_fits.clear()
            self._ever_fits[build] = could_ever_fit(info, self._demand, search_budget)
        return self._ever_fits[build]


class Rankings:
    """One ranking of the cache's nodes for each demand, which the pods with that demand share."""

    def __init__(self, cache: ClusterCache) -> None:
        self.cache = cache
        self._kept: OrderedDict[Demand, Ranking] = OrderedDict()

    def of(self, demand: Demand) -> Ranking:
        cache, ranking = self.cache, self._kept.pop(demand, None)
        changed = cache.changes.since(ranking.version) if ranking else None
        if ranking is None or changed is None:
            ranking = Ranking(demand, cache.nodes.keys(), cache.changes.version)
            if _is_bulky(demand):
                return ranking
            room = min(_MOST_RANKINGS, _MOST_VERDICTS // (len(cache.nodes) + 1))
            while self._kept and len(self._kept) >= room:
                self._kept.popitem(last=False)
        else:
            ranking.stale.update(changed)
            ranking.version = cache.changes.version
        self._kept[demand] = ranking
        return ranking

    def remembers(self, demand: Demand) -> bool:
        return demand in self._kept


def _is_bulky(demand: Demand) -> bool:
    """Whether a demand's device lists are too long for a ranking to keep in memory."""
    lists = (each for wanted in demand.chips if wanted.devices for each in astuple(wanted.devices))
    return sum(map(len, lists)) > _MOST_LISTED_DEVICES
