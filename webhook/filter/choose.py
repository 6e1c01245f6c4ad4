"""Chooses among nodes. The scheduler, the dry run and `explain` all ask here."""

import heapq
from collections import OrderedDict
from collections.abc import Container, Iterator

from msgspec.structs import astuple

from webhook.filter.fit import fit
from webhook.filter.quota import Allowance
from webhook.filter.ranking import Ranking, Rejection, rejection_of
from webhook.model.demand import Applicant, Demand
from webhook.model.device import NodeState
from webhook.model.holding import Holding
from webhook.state.ledger import Ledger

# Rankings are dropped, least recently used first, past this many node verdicts in all.
_MOST_VERDICTS = 256_000
_MOST_RANKINGS = 256
_MOST_LISTED_DEVICES = 256


class Chooser:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._rankings: OrderedDict[Demand, Ranking] = OrderedDict()

    def options(self, applicant: Applicant) -> "Options":
        """Good until the ledger next changes."""
        demand = applicant.demand
        ranking = self._rankings.get(demand)
        if ranking is None and _is_bulky(demand):
            ranking = Ranking(self.ledger, demand)
            ranking.refresh()
            return Options(self.ledger, ranking, applicant)
        if ranking is None:
            room = min(_MOST_RANKINGS, _MOST_VERDICTS // (len(self.ledger.nodes) + 1))
            while self._rankings and len(self._rankings) >= room:
                self._rankings.popitem(last=False)
            ranking = self._rankings[demand] = Ranking(self.ledger, demand)
        self._rankings.move_to_end(demand)
        ranking.refresh()
        return Options(self.ledger, ranking, applicant)


def _is_bulky(demand: Demand) -> bool:
    """A ranking keeps its demand alive, and a pod's device lists can run to megabytes."""
    lists = (each for wanted in demand.chips if wanted.devices for each in astuple(wanted.devices))
    return sum(map(len, lists)) > _MOST_LISTED_DEVICES


class Options:
    """One pod's prospects on every node."""

    def __init__(self, ledger: Ledger, ranking: Ranking, applicant: Applicant) -> None:
        self.ledger = ledger
        self.applicant = applicant
        self._ranking = ranking
        self._allowance = Allowance(ledger, applicant)
        self.over_quota = self._allowance.refuses_anywhere(applicant.demand)
        # The ranking counts every booking. On these few nodes some do not stand in this pod's way.
        yielding = [hold for hold in ledger.holds.values() if hold.priority < applicant.priority]
        own = (ledger.holds.get(applicant.uid), ledger.reservation(applicant.uid))
        self._own_states = {
            holding.node: ledger.state_for(ledger.nodes[holding.node], applicant)
            for holding in (*yielding, *own)
            if holding and holding.node in ledger.nodes
        }
        self._own_ranks = {
            node: placement.rank
            for node, state in self._own_states.items()
            if (placement := fit(state, applicant.demand))
        }

    def state(self, node: str) -> NodeState | None:
        return self._own_states.get(node) or self.ledger.state(node)

    def with_room(self, offered: Container[str]) -> Iterator[tuple[float, str]]:
        """The offered nodes whose devices can take the pod, best first, each with its rank."""
        ranked: Iterator[tuple[float, str]] = iter(self._ranking.order)
        if self._own_states:
            shared = (entry for entry in ranked if entry[1] not in self._own_states)
            ranked = heapq.merge(shared, sorted((rank, node) for node, rank in self._own_ranks.items()))
        return (entry for entry in ranked if entry[1] in offered)

    def fitting(self, offered: Container[str]) -> Iterator[tuple[float, str]]:
        """As `with_room`, within the namespace's quota too."""
        if self.over_quota:
            return iter(())
        asks = (ask for wanted in self.applicant.demand.chips for ask in wanted.asks)
        if not self._allowance.limits or all(ask.memory for ask in asks):
            return self.with_room(offered)
        return (
            entry
            for entry in self.with_room(offered)
            if not self._allowance.refuses(self.holding_on(entry[1]))
        )

    def best(self, offered: Container[str]) -> Holding | None:
        hold = self.ledger.holds.get(self.applicant.uid)
        # A preemptor takes the room that it made, and leaves other room to pods that cannot make any.
        for candidates in ((hold.node,), offered) if hold and hold.node in offered else (offered,):
            for _, node in self.fitting(candidates):
                return self.holding_on(node)
        return None

    def holding_on(self, node: str) -> Holding:
        state = self.state(node)
        placement = fit(state, self.applicant.demand) if state else None
        assert placement is not None
        return placement.holding(self.applicant)

    def rejection(self, node: str) -> Rejection:
        """For a node that `fitting` does not give."""
        if not self.has_room(node):
            own = self._own_states.get(node)
            return self._ranking.reject(own) if own else self._ranking.rejection(node)
        why = self.over_quota or self._allowance.refuses(self.holding_on(node))
        assert why is not None
        return rejection_of(why, permanent=False)

    def has_room(self, node: str) -> bool:
        return node in (self._own_ranks if node in self._own_states else self._ranking.ranks)

    def ever_fits(self, node: str) -> bool:
        return node in self.ledger.nodes and self._ranking.ever_fits(self.ledger.nodes[node])
