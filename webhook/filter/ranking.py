"""Fit's verdict on every node for one demand, redone only for the nodes that changed."""

from bisect import bisect_left, insort

from msgspec import Struct

from webhook.filter.assign import Effort
from webhook.filter.fit import could_ever_fit, fit, refusal
from webhook.model.demand import Demand
from webhook.model.device import NodeInfo, NodeState
from webhook.model.reasons import Reason, Refusal, Shortfall
from webhook.state.ledger import Ledger

_MOST_SHARED_ANSWERS = 1024


class Rejection(Struct, frozen=True, gc=False):
    refusal: Refusal
    text: str
    permanent: bool  # No pod's ending would help.


def rejection_of(why: Refusal, permanent: bool) -> Rejection:
    return Rejection(why, why.text, permanent)


_UNKNOWN_NODE = rejection_of(Refusal((Shortfall(Reason.NODE_UNKNOWN),)), permanent=False)


class Ranking:
    def __init__(self, ledger: Ledger, demand: Demand) -> None:
        self._ledger = ledger
        self._demand = demand
        self._version = -1
        self._effort = Effort()
        self.order: list[tuple[float, str]] = []  # The nodes that fit, best first.
        self.ranks: dict[str, float] = {}
        self._rejections: dict[str, Rejection] = {}
        self._shared: dict[tuple[Refusal, bool], Rejection] = {}
        self._ever_fits: dict[object, bool] = {}

    def refresh(self) -> None:
        ledger = self._ledger
        self._effort = Effort()
        if self._version == ledger.version:
            return
        changed = ledger.changed_since(self._version)
        self._version = ledger.version
        if changed is None:
            self._rejections = {}
            self.ranks = {node: rank for node in ledger.nodes if (rank := self._rank(node)) is not None}
            self.order = sorted([(rank, node) for node, rank in self.ranks.items()])
            return
        for node in changed:
            self._rejections.pop(node, None)
            if node in self.ranks:
                del self.order[bisect_left(self.order, (self.ranks.pop(node), node))]
            if (rank := self._rank(node)) is not None:
                self.ranks[node] = rank
                insort(self.order, (rank, node))

    def rejection(self, node: str) -> Rejection:
        """For a node that is not in `ranks`."""
        if known := self._rejections.get(node):
            return known
        state = self._ledger.state(node)
        if state is None:
            return _UNKNOWN_NODE
        self._rejections[state.info.name] = rejection = self.reject(state)
        return rejection

    def reject(self, state: NodeState) -> Rejection:
        """Many nodes give the same answer, and share one copy of it."""
        answer = (refusal(state, self._demand, self._effort), not self.ever_fits(state.info))
        if answer not in self._shared:
            if len(self._shared) >= _MOST_SHARED_ANSWERS:
                self._shared.clear()
            self._shared[answer] = rejection_of(*answer)
        return self._shared[answer]

    def ever_fits(self, info: NodeInfo) -> bool:
        demand = self._demand
        if any(wanted.devices for wanted in demand.chips):
            return self._could_ever_fit(info)
        build = info.build
        if build not in self._ever_fits:
            if len(self._ever_fits) >= _MOST_SHARED_ANSWERS:
                self._ever_fits.clear()
            self._ever_fits[build] = self._could_ever_fit(info)
        return self._ever_fits[build]

    def _could_ever_fit(self, info: NodeInfo) -> bool:
        """A search that was cut short proves nothing."""
        return could_ever_fit(info, self._demand, self._effort) or self._effort.steps_left <= 0

    def _rank(self, node: str) -> float | None:
        state = self._ledger.state(node)
        placement = state and fit(state, self._demand, self._effort)
        return placement.rank if placement else None
