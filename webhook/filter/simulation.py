"""The one what-if. Filter, bind, waking, preemption and every report ask it, so they cannot disagree."""

from collections.abc import Mapping, Set

from msgspec import Struct

from webhook.filter.assign import Effort
from webhook.filter.ranking import Ranking, Rankings
from webhook.model.demand import Demand
from webhook.model.device import NodeInfo, NodeState, node_state
from webhook.model.group import Group
from webhook.model.holding import Holding
from webhook.model.quota import Account, Limit, accounts_of
from webhook.state.totals import Totals


class _Node(Struct):
    info: NodeInfo | None
    holdings: Mapping[str, Holding]
    state: NodeState | None = None  # Worked out when it is first asked for.


class Simulation:
    """A view of the ledger that copies only what it changes. Good until the ledger next changes."""

    def __init__(self, rankings: Rankings, effort: Effort | None = None) -> None:
        self.ledger = rankings.ledger
        self.effort = effort or Effort()
        self._rankings = rankings
        self._shared: dict[Demand, Ranking] = {}
        self._own: dict[Demand, Ranking] = {}
        self._nodes: dict[str, _Node] = {}
        self._charged, self._requested = Totals[Account](), Totals[str]()
        # Each step's node, that node before it, and the holding that it counted with which sign.
        self._steps: list[tuple[str, _Node | None, Holding | None, int]] = []

    def as_seen_by(self, group: Group) -> "Simulation":
        """Takes out the group's own bookings, whose nodes it then prefers, and those that yield to it."""
        bookings = self.ledger.bookings
        for member in group.members:
            if own := bookings.active.get(member.applicant.uid):
                self.remove(own.holding)
                member.preferred = own.holding.node
        if group.gang:
            self._take_seats(group)
        if bookings.kept:
            priority, since = group.priority, group.since
            for booking in bookings.kept.values():
                if booking.yields_to(priority, since):
                    self.remove(booking.holding)
        return self

    def _take_seats(self, group: Group) -> None:
        """A replacement prefers the seat of its rank."""
        seats = self.ledger.gangs.seats(group.gang)
        for seat in seats:
            self.remove(seat)
        for member in group.members:
            gang = member.applicant.gang
            if seats and gang and member.applicant.demand.chips and member.preferred is None:
                seats.sort(key=lambda seat: seat.gang is None or seat.gang.rank != gang.rank)
                member.preferred = seats.pop(0).node

    def place(self, holding: Holding) -> None:
        node = self._node(holding.node)
        self._step(holding.node, _Node(node.info, {**node.holdings, holding.uid: holding}), holding, 1)

    def remove(self, holding: Holding) -> None:
        node = self._node(holding.node)
        if holding.uid in node.holdings:
            others = {uid: each for uid, each in node.holdings.items() if uid != holding.uid}
            self._step(holding.node, _Node(node.info, others), node.holdings[holding.uid], -1)

    def with_node(self, info: NodeInfo) -> None:
        self._step(info.name, _Node(info, self._node(info.name).holdings))

    def without_node(self, name: str) -> None:
        for holding in list(self._node(name).holdings.values()):
            self.remove(holding)
        self._step(name, _Node(None, {}))

    def mark(self) -> int:
        return len(self._steps)

    def roll_back(self, mark: int) -> None:
        while len(self._steps) > mark:
            name, before, holding, sign = self._steps.pop()
            self._apply(name, before, holding, -sign)

    def state(self, name: str) -> NodeState | None:
        """The same object for as long as the node is the same, over a roll-back too."""
        node = self._nodes.get(name)
        if node is None:
            return self.ledger.state(name)
        if node.state is None and node.info:
            node.state = node_state(node.info, node.holdings.values())
        return node.state

    def charged(self, namespace: str, limit: Limit) -> int:
        sums = self.ledger.charged.of(namespace), self._charged.of(namespace)
        return sum(amount for each in sums for account, amount in each.items() if limit.counts(account))

    def requested(self, node: str, resource: str) -> int:
        return self.ledger.requested.of(node).get(resource, 0) + self._requested.of(node).get(resource, 0)

    def ranking(self, demand: Demand, nodes: Set[str]) -> Ranking:
        """Up to date for these nodes."""
        ranking = self._own.get(demand)
        if ranking is None:
            ranking = self._shared.get(demand) or self._shared.setdefault(demand, self._rankings.of(demand))
            ranking.refresh(nodes, self.ledger.state, self.effort)
            if not self._nodes:
                return ranking
            ranking = self._own[demand] = ranking.fork()
            ranking.stale.update(self._nodes)
        ranking.refresh(nodes, self.state, self.effort)
        return ranking

    def _node(self, name: str) -> _Node:
        return self._nodes.get(name) or _Node(self.ledger.nodes.get(name), self.ledger.holdings(name))

    def _step(self, name: str, node: _Node, holding: Holding | None = None, sign: int = 0) -> None:
        self._steps.append((name, self._nodes.get(name), holding, sign))
        self._apply(name, node, holding, sign)

    def _apply(self, name: str, node: _Node | None, holding: Holding | None, sign: int) -> None:
        if node:
            self._nodes[name] = node
        else:
            del self._nodes[name]
        for ranking in self._own.values():
            ranking.stale.add(name)
        if holding:
            self._requested.add(name, holding.requests, sign)
            if self.ledger.quotas.limits(holding.namespace):
                self._charged.add(
                    holding.namespace, accounts_of(holding, self.ledger.settings.catalogue), sign
                )
