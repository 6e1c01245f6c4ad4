"""Fit's verdict on each node for one demand, redone only where a node has changed."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Iterator, Set
from copy import copy
from itertools import chain

from msgspec.structs import astuple

from webhook.filter.assign import UNDECIDED, SearchBudget, Undecided
from webhook.filter.fit import could_ever_fit, fit, refusal
from webhook.filter.waste import Host
from webhook.model.allocation import Allocation
from webhook.model.demand import LEAST_WASTE, Demand, PendingPod
from webhook.model.node import NodeInfo, NodeState, without
from webhook.model.reasons import Reason, Refusal, Shortfall
from webhook.state.cache import ClusterCache
from webhook.state.mix import Mix

# Rankings are dropped, least recently used first, past this many node verdicts in all.
_MOST_VERDICTS = 256_000
_MOST_RANKINGS = 256
_MOST_LISTED_DEVICES = 256
_MOST_SHARED_ANSWERS = 1024
_FEW_NODES = 64

# A large job may come at any time, so this many idle nodes, or this share, are broken into only at need.
_IDLE_NODES_KEPT, _IDLE_SHARE_KEPT = 4, 0.1
_LAST_RESORT = 1000
_UNKNOWN_NODE = Refusal((Shortfall(Reason.NODE_UNKNOWN),))
_CUT_SHORT = Refusal((Shortfall(Reason.UNDECIDED),))


_HOST_DIGITS = 3  # Binary ones, so that pods whose CPU and memory differ a little share a ranking.

RankingKey = tuple[Demand, Host]


def ranking_key(pod: PendingPod) -> RankingKey:
    """What pods that rank the nodes alike have in common."""
    if pod.demand.preference.node_order != LEAST_WASTE:
        return pod.demand, (0, 0)
    requests = dict(pod.host.requests)
    return pod.demand, (_coarse(requests.get("cpu", 0)), _coarse(requests.get("memory", 0)))


def _coarse(amount: int) -> int:
    dropped = max(amount.bit_length() - _HOST_DIGITS, 0)
    return amount >> dropped << dropped


class Ranking:
    def __init__(self, key: RankingKey, cache: ClusterCache) -> None:
        self.version = cache.changes.version
        self.stale = set(cache.nodes)  # Those with no verdict, or one that may be out of date.
        self.ranks: dict[str, float] = {}  # Those that fit. Lower is better.
        self._demand, self._needs = key
        self._mix = cache.mix
        self._mixes: list[Mix] = []  # Those that the ranks were worked out under.
        self._order: list[tuple[float, str]] = []
        self._idle: set[str] = set()  # Of those that fit, the ones where no pod holds a device.
        self._refusals: dict[str, Refusal] = {}
        self._shared: dict[Refusal, Refusal] = {}
        self._unreserved: dict[str, tuple[NodeState, Refusal | None]] = {}
        self._ever_fits: dict[object, bool] = {}

    def follow_mix(self) -> None:
        """Marks the ranks as out of date if the mix of requests has changed. No refusal depends on it."""
        preference = self._demand.preference
        if LEAST_WASTE in (preference.node_order, *preference.device_order):
            mixes = [self._mix.of(wanted.chip.name) for wanted in self._demand.chips]
            if mixes != self._mixes:
                self._mixes = mixes
                self.stale.update(self.ranks)
                self.ranks, self._order, self._idle = {}, [], set()

    def fork(self) -> "Ranking":
        other = copy(self)
        other.stale, other.ranks = set(self.stale), dict(self.ranks)
        other._order, other._refusals = list(self._order), dict(self._refusals)
        other._idle = set(self._idle)
        return other

    def refresh(
        self,
        nodes: Set[str],
        state_of: Callable[[str], NodeState | None],
        requested: Callable[[str, str], int],
        search_budget: SearchBudget,
    ) -> None:
        """Runs Fit on the stale ones of these nodes. Those that the budget did not last for stay stale."""
        fewer, more = (self.stale, nodes) if len(self.stale) < len(nodes) else (nodes, self.stale)
        of_idle: dict[object, float | Undecided | None] = {}  # Idle nodes are many, and of few kinds.
        is_choosy = any(wanted.devices for wanted in self._demand.chips)
        for node in sorted([node for node in fewer if node in more]):
            self._refusals.pop(node, None)
            self._idle.discard(node)
            if node in self.ranks:
                del self._order[bisect_left(self._order, (self.ranks.pop(node), node))]
            state, rank = state_of(node), None
            if state and (state.allocations or is_choosy or not state.info.is_well):
                rank = self._rank(state, requested, search_budget)
            elif state:
                kind = state.info.build, _free_host(state.info, requested)
                if kind not in of_idle:
                    of_idle[kind] = self._rank(state, requested, search_budget)
                rank = of_idle[kind]
            if rank is UNDECIDED:
                self._refusals[node] = _CUT_SHORT
            elif rank is not None:
                self.ranks[node] = rank
                insort(self._order, (rank, node))
                if state and not state.allocations:
                    self._idle.add(node)
            if rank is not UNDECIDED or search_budget.steps_left > 0:
                self.stale.discard(node)

    def _rank(
        self, state: NodeState, requested: Callable[[str, str], int], search_budget: SearchBudget
    ) -> float | Undecided | None:
        placement = fit(state, self._demand, search_budget, self._mix)
        if placement is None or placement is UNDECIDED:
            return placement
        if self._demand.preference.node_order != LEAST_WASTE:
            return placement.rank
        return placement.rank + placement.waste(
            state, self._mix, _free_host(state.info, requested), self._needs
        )

    def best_first(self, nodes: Set[str]) -> Iterator[tuple[float, str]]:
        """The nodes that fit, with their ranks. Under least-waste the last idle ones come after the rest."""
        idle = self._idle & nodes if self._demand.preference.node_order == LEAST_WASTE else set()
        if not 0 < len(idle) <= max(_IDLE_NODES_KEPT, len(nodes) * _IDLE_SHARE_KEPT):
            return self._by_rank(nodes)
        last = sorted((self.ranks[node] + _LAST_RESORT, node) for node in idle)
        return chain((entry for entry in self._by_rank(nodes) if entry[1] not in idle), last)

    def _by_rank(self, nodes: Set[str]) -> Iterator[tuple[float, str]]:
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


def _free_host(info: NodeInfo, requested: Callable[[str, str], int]) -> Host | None:
    cpu, memory = info.allocatable.get("cpu"), info.allocatable.get("memory")
    if not (cpu and memory):
        return None
    return max(cpu - requested(info.name, "cpu"), 0), max(memory - requested(info.name, "memory"), 0)


class Rankings:
    """One ranking of the cache's nodes for each kind of pod, which the pods of that kind share."""

    def __init__(self, cache: ClusterCache) -> None:
        self.cache = cache
        self._kept: OrderedDict[RankingKey, Ranking] = OrderedDict()

    def of(self, key: RankingKey) -> Ranking:
        cache, ranking = self.cache, self._kept.pop(key, None)
        changed = cache.changes.since(ranking.version) if ranking else None
        if ranking is None or changed is None:
            ranking = Ranking(key, cache)
            if _is_bulky(key[0]):
                return ranking
            room = min(_MOST_RANKINGS, _MOST_VERDICTS // (len(cache.nodes) + 1))
            while self._kept and len(self._kept) >= room:
                self._kept.popitem(last=False)
        else:
            ranking.stale.update(changed)
            ranking.version = cache.changes.version
        ranking.follow_mix()
        self._kept[key] = ranking
        return ranking

    def remembers(self, pod: PendingPod) -> bool:
        return ranking_key(pod) in self._kept


def _is_bulky(demand: Demand) -> bool:
    """Whether a demand's device lists are too long for a ranking to keep in memory."""
    lists = (each for wanted in demand.chips if wanted.devices for each in astuple(wanted.devices))
    return sum(map(len, lists)) > _MOST_LISTED_DEVICES
