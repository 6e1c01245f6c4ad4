"""Which SuperPods to try for some members of a gang, best fit first."""

from collections.abc import Iterator, Set
from functools import cached_property

from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.model.demand import Demand
from webhook.model.group import Group, Member
from webhook.model.node import NodeState

Domain = Set[str] | None  # Nodes. None is anywhere.

NO_SUPER_POD = ""


class SuperPods:
    def __init__(self, simulation: Simulation, group: Group) -> None:
        self._simulation = simulation
        self._group = group
        self._copies: dict[tuple[Demand, str], tuple[NodeState, int]] = {}

    @cached_property
    def nodes(self) -> dict[str, set[str]]:
        cache = self._simulation.cache
        by_super_pod: dict[str, set[str]] = {}
        for name in cache.nodes:
            by_super_pod.setdefault(cache.super_pod_of(name), set()).add(name)
        return by_super_pod

    def with_room(self, members: list[Member]) -> Iterator[Domain]:
        """The sets of nodes that may hold the members as things stand, the best first."""
        if not self._group.gang or not members[0].pod.demand.chips:
            yield None
            return
        needed, room = self.room(members)
        cache, block = self._simulation.cache, members[0].block
        anchor = self._group.anchors.get(block)
        earlier = {cache.super_pod_of(member.preferred or "") for member in members}
        roomy = [name for name in room if name and room[name] >= needed]
        roomy.sort(key=lambda name: (name != anchor, name not in earlier, room[name], name))
        yield from (self.nodes[name] for name in roomy if block is None or anchor in (None, name))
        if sum(room.values()) >= needed and self.may_spread(members):
            if len(room) > 2:
                yield self._fewest(needed, room)
            yield None

    def possible(self, members: list[Member]) -> list[Domain]:
        """The sets of nodes that the members may go to at all, full or not."""
        if self.may_spread(members):
            return [None]
        anchor, cache = self._group.anchors.get(members[0].block), self._simulation.cache
        earlier = cache.super_pod_of(members[0].preferred or "")
        names = sorted(filter(None, self.nodes), key=lambda name: (name != earlier, name))
        return [self.nodes[name] for name in names if anchor in (None, name)]

    def may_spread(self, members: list[Member]) -> bool:
        """Whether the members need no common SuperPod: they have no block, or each fills one alone."""
        block, pending = members[0].block, members[0].pod
        return block is None or bool(pending.gang and pending.demand.devices >= pending.gang.block > 0)

    def room(self, members: list[Member]) -> tuple[int, dict[str, int]]:
        """How many of the members are of the largest kind, and at most how many such each SuperPod holds."""
        demand = max((member.pod.demand for member in members), key=lambda each: each.size)
        alike = [member for member in members if member.pod.demand == demand]
        offers = list({id(member.offered): member.offered for member in alike}.values())
        offered = offers[0] if len(offers) == 1 else frozenset[str]().union(*offers)
        room: dict[str, int] = {}
        super_pod_of = self._simulation.cache.super_pod_of
        for _, node in Options(self._simulation, alike[0], offered).with_room():
            home = super_pod_of(node)
            room[home] = room.get(home, 0) + self._copies_on(node, demand)
        return len(alike), room

    def _fewest(self, needed: int, room: dict[str, int]) -> set[str]:
        """The nodes of the fewest SuperPods that hold so many pods: the largest, then the tightest."""
        nodes: set[str] = set()
        left = sorted(room, key=lambda name: (name == NO_SUPER_POD, -room[name], name))
        while needed > 0:
            enough = [name for name in left if name and room[name] >= needed]
            left.remove(name := enough[-1] if enough else left[0])
            nodes |= self.nodes[name]
            needed -= room[name]
        return nodes

    def _copies_on(self, node: str, demand: Demand) -> int:
        state, known = self._simulation.state(node), self._copies.get((demand, node))
        assert state is not None
        if known is None or known[0] is not state:
            known = self._copies[demand, node] = state, most_copies(state, demand)
        return known[1]


def most_copies(state: NodeState, demand: Demand) -> int:
    """How many such pods a node holds, going by memory and slots alone."""
    wanted = demand.chips[0]
    ask = max(wanted.asks, key=lambda each: each.count)
    places = 0
    for load in state.loads.get(wanted.chip.name, ()):
        device = load.device
        if device.usable and load.memory < device.memory:
            places += min(
                (device.memory - load.memory) // (ask.memory or device.memory), device.slots - load.slots
            )
    return places // ask.count
