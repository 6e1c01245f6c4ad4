"""Finds the fewest pods to move so that others fit, and a new place for each of them.

It places one pod at a time, on free room or in the place of some pods, which then need places too.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from itertools import combinations, takewhile

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.filter.super_pods import SuperPods, most_copies
from webhook.model.allocation import Allocation
from webhook.model.group import Group, Member
from webhook.model.node import NodeState, node_state
from webhook.planning.victims import Budget, Victims, VictimSearch, lacking_memory, within

STEPS = 10_000  # A step is about one try of Fit.
_NODES_IN_A_STEP = 100
_SETS_IN_A_STEP = 20
_LARGEST_EASY_POOL = 8

Price = tuple[int, int]  # Pods, and their devices.
_FREE: Price = (0, 0)


class Move(Struct, frozen=True):
    old: Allocation
    new: Allocation | None  # None: it has nowhere to go.


class Layout(Struct, frozen=True):
    targets: list[Allocation]  # For the pods that room is made for.
    moves: list[Move]


NO_MOVES = Layout([], [])


class Movable(Struct, frozen=True):
    uids: Set[str]
    member: Callable[[str], Member]  # The replacement that a pod's controller will make.
    budgets: Mapping[str, Sequence[Budget]] = {}  # By the UID of each pod that they cover.


class _Pod(Struct, frozen=True):
    member: Member
    block: tuple[int, int] | None = None  # Pods with the same one go to one SuperPod.
    old: Allocation | None = None

    @property
    def likeness(self) -> object:
        pod = self.member.pod
        return pod.demand, pod.host, pod.namespace, pod.scopes, self.block, self.old is None


class _Step(Struct, frozen=True):
    unplaced: tuple[_Pod, ...]
    homes: Mapping[tuple[int, int] | None, str]
    placed: tuple[tuple[_Pod, Allocation], ...] = ()
    moved: tuple[Allocation, ...] = ()
    knock_ons: int = 0  # Those moved to place a pod that was itself moved.
    passed: frozenset[str] = frozenset()  # Nodes that an earlier branch has tried for pods like the next.
    later: Price = _FREE  # The least that the blocks after the next pod's can cost.


def price_of(pods: Victims) -> Price:
    return len(pods), sum(len(pod.uses) for pod in pods)


def _total(*prices: Price) -> Price:
    return sum(pods for pods, _ in prices), sum(devices for _, devices in prices)


class MoveSearch:
    def __init__(
        self,
        simulation: Simulation,
        movable: Movable,
        settle: Callable[[Layout], Layout | None] | None = None,
        steps: float = STEPS,
        accepts: Callable[[Layout], bool] = lambda layout: True,
    ) -> None:
        """Sets a search up. With `settle`, that finds the moved pods their places, or refuses the layout."""
        self._simulation = simulation
        self._movable = movable
        self._settle, self._accepts = settle, accepts
        self._steps_left = steps
        self._best: tuple[Price, Layout] | None = None
        self._most_knock_ons = 0
        self._wants_more = False
        self._least: dict[object, dict[str, tuple[NodeState, Price | None]]] = {}
        self._super_pods = SuperPods(simulation, Group([]))

    @property
    def was_cut_short(self) -> bool:
        return self._steps_left <= 0 or self._simulation.search_budget.steps_left <= 0

    def run(self, groups: Sequence[Group]) -> Layout | None:
        """The cheapest layout found in which the groups fit, or None. The simulation is left as it was."""
        pods = [
            _Pod(member, None if self._super_pods.may_spread([member]) else (number, member.block or 0))
            for number, group in enumerate(groups)
            for member in group.members
        ]
        homes: dict[tuple[int, int] | None, str] = {
            (number, block): home
            for number, group in enumerate(groups)
            for block, home in group.anchors.items()
            if block is not None
        }
        root, start = _Step(_largest_first(pods), homes), self._simulation.mark()
        # Long chains of knock-on moves are many and seldom the answer, so they are let in bit by bit.
        while True:
            self._wants_more = False
            branches = [iter([root])]
            while branches and self._steps_left > 0:
                if (step := next(branches[-1], None)) is None:
                    branches.pop()
                elif step.unplaced:
                    branches.append(self._branches(step))
                else:
                    self._record(step)
            self._simulation.roll_back(start)
            self._most_knock_ons += 1
            if not self._wants_more or self._steps_left <= 0:
                return self._best[1] if self._best else None

    def _record(self, step: _Step) -> None:
        places = {pod.old.uid: allocation for pod, allocation in step.placed if pod.old}
        targets = [allocation for pod, allocation in step.placed if not pod.old]
        layout = Layout(targets, [Move(old, places.get(old.uid)) for old in step.moved])
        self._steps_left -= len(step.moved)
        if (settled := self._settle(layout) if self._settle else layout) and self._accepts(settled):
            self._best = price_of(step.moved), settled

    def _is_beaten(self, step: _Step, *more: Price) -> bool:
        return self._best is not None and _total(price_of(step.moved), step.later, *more) >= self._best[0]

    def _branches(self, step: _Step) -> Iterator[_Step]:
        """Yields each way to place the next pod, with the simulation in that step's state."""
        pod, nodes = step.unplaced[0], step.unplaced[0].member.offered - step.passed
        self._steps_left -= 1 + len(nodes) / _NODES_IN_A_STEP / 4
        if pod.block and pod.block not in step.homes:
            yield from self._in_each_super_pod(step, nodes)
            return
        if pod.block:
            nodes &= self._super_pods.nodes.get(step.homes[pod.block], set())
        passed = step.passed
        if allocation := Options(self._simulation, pod.member, nodes).best():
            yield from self._place(step, allocation.node, (), passed)
            passed |= {allocation.node}
        if self._is_beaten(step):
            return
        may_move = not pod.old or step.knock_ons < self._most_knock_ons
        prospects, together = self._prospects(pod, nodes - passed, may_move), self._each_on_a_node(step)
        for place, (least, node) in enumerate(prospects):
            needed = [price for price, _ in prospects[place : place + together]]
            if len(needed) < together or self._is_beaten(step, *needed):
                break
            for movers in self._movers(step, node, least):
                if not self._is_beaten(step, price_of(movers), *needed[1:]):
                    yield from self._place(step, node, movers, passed)
            passed |= {node}
        self._wants_more |= not may_move and bool(self._movable.uids) and not self._is_beaten(step, (1, 1))

    def _in_each_super_pod(self, step: _Step, nodes: Set[str]) -> Iterator[_Step]:
        together, prices = self._each_on_a_node(step), dict[str, list[Price]]()
        for least, node in self._prospects(step.unplaced[0], nodes, True):
            prices.setdefault(self._simulation.cache.super_pod_of(node), []).append(least)
        homes = [(_total(*each[:together]), home) for home, each in prices.items() if len(each) >= together]
        first = step.unplaced[0]
        alike = Counter(
            pod.block
            for pod in step.unplaced
            if pod.block and replace(pod, block=first.block).likeness == first.likeness
        )
        if homes and together > 1:
            step = replace(step, later=_total(*[min(homes)[0]] * (list(alike.values()).count(together) - 1)))
        for least, home in sorted(homes):
            if home and not self._is_beaten(step, least):
                yield replace(step, homes={**step.homes, step.unplaced[0].block: home})

    def _each_on_a_node(self, step: _Step) -> int:
        """How many of the next pods are alike and need a node each, so that their prices add up."""
        first = step.unplaced[0]
        demand, cache = first.member.pod.demand, self._simulation.cache
        alike = len(list(takewhile(lambda pod: pod.likeness == first.likeness, step.unplaced)))
        if first.old or alike == 1 or not demand.chips:
            return 1
        builds = {cache.nodes[name].build: cache.nodes[name] for name in first.member.offered}
        return alike if all(most_copies(node_state(node, ()), demand) < 2 for node in builds.values()) else 1

    def _prospects(self, pod: _Pod, nodes: Set[str], may_move: bool) -> list[tuple[Price, str]]:
        """The nodes that might take the pod, each with the least that it can cost, cheapest first."""
        options = Options(self._simulation, pod.member, nodes)
        free = [(_FREE, node) for node in options.fitting()]
        if not may_move:
            self._steps_left -= len(free) / _NODES_IN_A_STEP
            return free
        self._steps_left -= len(nodes) / _NODES_IN_A_STEP
        known, taken = self._least.setdefault(options.pod.demand, {}), []
        for node in nodes - {node for _, node in free}:
            if state := self._simulation.state(node):
                if node not in known or known[node][0] is not state:
                    known[node] = state, self._least_on(options, state)
                    self._steps_left -= 0.25
                if least := known[node][1]:
                    taken.append((least, node))
        return free + sorted(taken)

    def _least_on(self, options: Options, state: NodeState) -> Price | None:
        pool = self._pool(state)
        cost = VictimSearch(options, state, [replace(pod, priority=0) for pod in pool]).least_cost()
        if cost is None or not options.ever_fits(state.info):
            return None
        largest = max((load.device.memory for loads in state.loads.values() for load in loads), default=0)
        by_memory = -(-lacking_memory(state, options.pod.demand) // (largest or 1))
        return cost[1], max(price_of(pool[: cost[1]])[1], by_memory)

    def _pool(self, state: NodeState) -> list[Allocation]:
        pool = [pod for pod in state.allocations if pod.bound and pod.uid in self._movable.uids]
        return sorted(pool, key=lambda pod: (len(pod.uses), -pod.created, pod.uid))

    def _movers(self, step: _Step, node: str, least: Price) -> Iterator[Victims]:
        """Each set of pods whose going makes room on the node, with none to spare, smallest first."""
        if least == _FREE:
            yield ()
            return
        pod, state = step.unplaced[0], self._simulation.state(node)
        assert state is not None
        pool = self._pool(state)
        search = VictimSearch(Options(self._simulation, pod.member, {node}), state, pool)
        self._steps_left -= 1
        if not search.suffices(pool):
            return
        found: list[set[str]] = []
        if len(pool) > _LARGEST_EASY_POOL and (likely := search.fewest_of(pool)):
            self._steps_left -= search.fits_tried
            found.append({each.uid for each in likely})
            yield from [likely] * self._may_go(step, likely)
        for size in range(least[0], len(pool) + 1):
            if self._is_beaten(step, (size, least[1])):
                return
            for movers in combinations(pool, size):
                self._steps_left -= 1 / _SETS_IN_A_STEP
                if self._steps_left <= 0:
                    return
                uids = {each.uid for each in movers}
                if any(earlier <= uids for earlier in found) or self._is_beaten(step, price_of(movers)):
                    continue
                self._steps_left -= 0.25
                if search.suffices(movers):
                    found.append(uids)
                    yield from [movers] * self._may_go(step, movers)

    def _may_go(self, step: _Step, movers: Victims) -> bool:
        if step.unplaced[0].old and step.knock_ons + len(movers) > self._most_knock_ons:
            self._wants_more = True
            return False
        budgets = {budget for pod in movers for budget in self._movable.budgets.get(pod.uid, ())}
        return within((*step.moved, *movers), list(budgets))

    def _place(self, step: _Step, node: str, movers: Victims, passed: frozenset[str]) -> Iterator[_Step]:
        simulation, (pod, *rest) = self._simulation, step.unplaced
        start = simulation.mark()
        self._steps_left -= 2 + len(movers)
        for mover in movers:
            simulation.remove(mover)
        if allocation := Options(simulation, pod.member, {node}).best():
            simulation.place(allocation)
            unplaced = tuple(rest)
            if movers and not self._settle:
                unplaced = _largest_first(
                    [*rest, *(_Pod(self._movable.member(each.uid), old=each) for each in movers)]
                )
            yield _Step(
                unplaced,
                step.homes,
                (*step.placed, (pod, allocation)),
                (*step.moved, *movers),
                step.knock_ons + (len(movers) if pod.old else 0),
                passed if unplaced and unplaced[0].likeness == pod.likeness else frozenset(),
                step.later if unplaced and unplaced[0].block == pod.block else _FREE,
            )
        simulation.roll_back(start)


def _largest_first(pods: list[_Pod]) -> tuple[_Pod, ...]:
    """Orders pods for placing: those that room is made for, by block and size, and then those moved."""

    def order(pod: _Pod) -> tuple[bool, bool, tuple[int, int], int, int]:
        devices, memory = pod.member.pod.demand.size
        return pod.old is not None, pod.block is None, pod.block or (0, 0), -devices, -memory

    return tuple(sorted(pods, key=order))


def settled(simulation: Simulation, layout: Layout, member: Callable[[str], Member]) -> Layout:
    """Where the scheduler would put the moved pods, if they went one at a time with the targets reserved."""
    start, moves = simulation.mark(), []
    for target in layout.targets:
        simulation.place(target)
    for move in sorted(layout.moves, key=lambda move: member(move.old.uid).pod.demand.size, reverse=True):
        simulation.remove(move.old)
        if new := Options(simulation, member(move.old.uid)).best():
            simulation.place(new)
        moves.append(Move(move.old, new))
    simulation.roll_back(start)
    return Layout(layout.targets, moves)
