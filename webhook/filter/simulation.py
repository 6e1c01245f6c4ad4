"""The one what-if. Filter, bind, waking, preemption and every report ask it, so they cannot disagree."""

from collections.abc import Mapping, Set

from msgspec import Struct

from webhook.filter.assign import SearchBudget
from webhook.filter.ranking import Ranking, RankingKey, Rankings, ranking_key
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.group import Group
from webhook.model.membership import WorkloadRef
from webhook.model.node import NodeInfo, NodeState, node_state
from webhook.model.quota import Account, Limit, accounts_of
from webhook.model.reservation import Reservation
from webhook.state.cache import ClusterCache
from webhook.state.totals import Totals

_STEPS_OF_A_COMMAND = 500_000


class _Node(Struct):
    info: NodeInfo | None
    allocations: Mapping[str, Allocation]
    state: NodeState | None = None  # Worked out when it is first asked for.


class Simulation:
    """A view of the cache that copies only what it changes. Good until the cache next changes."""

    def __init__(self, rankings: Rankings, search_budget: SearchBudget | None = None) -> None:
        self.cache = rankings.cache
        self.search_budget = search_budget or SearchBudget()
        self._rankings = rankings
        self._shared: dict[RankingKey, Ranking] = {}
        self._own: dict[RankingKey, Ranking] = {}
        self._nodes: dict[str, _Node] = {}
        self._charged, self._requested = Totals[Account](), Totals[str]()
        # Each step's node, that node before it, and the holding that it counted with which sign.
        self._steps: list[tuple[str, _Node | None, Allocation | None, int]] = []

    def afresh(self) -> "Simulation":
        """A new simulation of the same cache, with nothing changed."""
        return Simulation(self._rankings, self.search_budget)

    def as_seen_by(self, group: Group) -> "Simulation":
        """Takes out the group's own reservations, whose nodes it then prefers, and those that yield to it."""
        reservations = self.cache.reservations
        for member in group.members:
            if own := reservations.active.get(member.pod.uid):
                self.remove(own.allocation)
                member.preferred = own.allocation.node
        missing = self.cache.missing.of(group.gang) if group.gang else []
        self._take_missing(group, [each.allocation for each in missing])
        is_expected = self._take_queued(group) or any(each.replaces for each in missing)
        if reservations.idle:
            # A waiter may have counted on the room that was the group's, and must look elsewhere.
            priority, since = group.priority, 0 if is_expected else group.since
            for reservation in reservations.idle.values():
                if reservation.yields_to(priority, since):
                    self.remove(reservation.allocation)
        return self

    def _take_missing(self, group: Group, rooms: list[Allocation]) -> None:
        """Gives the group the room of its gang's missing members. Each member prefers that of its rank."""
        for room in rooms:
            self.remove(room)
        for member in group.members:
            gang = member.pod.gang
            if rooms and gang and member.pod.demand.chips and member.preferred is None:
                rooms.sort(key=lambda room: room.gang is None or room.gang.rank != gang.rank)
                member.preferred = rooms.pop(0).node

    def _take_queued(self, group: Group) -> bool:
        """Gives each pod of an admitted workload the next room of its pod set. Says whether any got one."""
        rooms: dict[WorkloadRef | None, list[Allocation]] = {}
        has_taken = False
        for member in group.members if self.cache.workloads.rooms and not group.workload else ():
            if (ref := member.pod.workload) and member.preferred is None:
                if ref not in rooms:
                    idle = self.cache.workloads.idle_rooms((member.pod.namespace, ref.name))
                    rooms[ref] = [each.allocation for each in idle if each.allocation.workload == ref]
                if rooms[ref]:
                    self.remove(room := rooms[ref].pop(0))
                    member.preferred, has_taken = room.node, True
        return has_taken

    def place(self, allocation: Allocation) -> None:
        node = self._node(allocation.node)
        self._step(
            allocation.node, _Node(node.info, {**node.allocations, allocation.uid: allocation}), allocation, 1
        )

    def remove(self, allocation: Allocation) -> None:
        node = self._node(allocation.node)
        if allocation.uid in node.allocations:
            others = {uid: each for uid, each in node.allocations.items() if uid != allocation.uid}
            self._step(allocation.node, _Node(node.info, others), node.allocations[allocation.uid], -1)

    def with_node(self, info: NodeInfo) -> None:
        self._step(info.name, _Node(info, self._node(info.name).allocations))

    def without_node(self, name: str) -> None:
        for allocation in list(self._node(name).allocations.values()):
            self.remove(allocation)
        self._step(name, _Node(None, {}))

    def mark(self) -> int:
        return len(self._steps)

    def roll_back(self, mark: int) -> None:
        while len(self._steps) > mark:
            name, before, allocation, sign = self._steps.pop()
            self._apply(name, before, allocation, -sign)

    def state(self, name: str) -> NodeState | None:
        """A node with its pods. It is the same object while the node is the same, over a roll-back too."""
        node = self._nodes.get(name)
        if node is None:
            return self.cache.state(name)
        if node.state is None and node.info:
            node.state = node_state(node.info, node.allocations.values())
        return node.state

    def reserved(self, node: str | None = None) -> list[Reservation]:
        """The reservations that keep room idle in this simulation, on one node or on all."""
        idle = self.cache.reservations.idle
        found = filter(None, map(idle.get, self._node(node).allocations)) if node else idle.values()
        return [each for each in found if self._counts(each.allocation)]

    def _counts(self, allocation: Allocation) -> bool:
        return self._node(allocation.node).allocations.get(allocation.uid) is allocation

    def charged(self, namespace: str, limit: Limit) -> int:
        sums = self.cache.charged.of(namespace), self._charged.of(namespace)
        return sum(amount for each in sums for account, amount in each.items() if limit.counts(account))

    def requested(self, node: str, resource: str) -> int:
        return self.cache.requested.amount(node, resource) + self._requested.amount(node, resource)

    def ranking(self, pod: PendingPod, nodes: Set[str]) -> Ranking:
        """The ranking for pods like this one, brought up to date for these nodes."""
        key = ranking_key(pod)
        ranking = self._own.get(key)
        if ranking is None:
            ranking = self._shared.get(key) or self._shared.setdefault(key, self._rankings.of(key))
            ranking.refresh(nodes, self.cache.state, self.cache.requested.amount, self.search_budget)
            if not self._nodes:
                return ranking
            ranking = self._own[key] = ranking.fork()
            ranking.stale.update(self._nodes)
        ranking.refresh(nodes, self.state, self.requested, self.search_budget)
        return ranking

    def _node(self, name: str) -> _Node:
        return self._nodes.get(name) or _Node(self.cache.nodes.get(name), self.cache.allocations(name))

    def _step(self, name: str, node: _Node, allocation: Allocation | None = None, sign: int = 0) -> None:
        self._steps.append((name, self._nodes.get(name), allocation, sign))
        self._apply(name, node, allocation, sign)

    def _apply(self, name: str, node: _Node | None, allocation: Allocation | None, sign: int) -> None:
        if node:
            self._nodes[name] = node
        else:
            del self._nodes[name]
        for ranking in self._own.values():
            ranking.stale.add(name)
        if allocation:
            self._requested.add(name, allocation.requests, sign)
            if self.cache.quotas.limits(allocation.namespace):
                self._charged.add(
                    allocation.namespace, accounts_of(allocation, self.cache.settings.catalogue), sign
                )


def command_simulation(cache: ClusterCache) -> Simulation:
    """A simulation that may search for long, since a command holds no request up."""
    return Simulation(Rankings(cache), SearchBudget(_STEPS_OF_A_COMMAND))
