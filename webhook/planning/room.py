"""Plans the moves that make room for a pod, a workload or a gang."""

from collections.abc import Set
from functools import partial

from msgspec.structs import replace

from webhook.filter.placing import place_group
from webhook.filter.simulation import Simulation
from webhook.model.container import peak
from webhook.model.group import Group
from webhook.model.text import counted
from webhook.planning.movable import Movers
from webhook.planning.moves import NO_MOVES, Layout, Movable, MoveSearch, settled
from webhook.planning.plan import Obstacle, Plan, move_views, not_judged
from webhook.state.snapshot import Snapshot


class RoomPlanner:
    def __init__(self, snapshot: Snapshot, simulation: Simulation, groups: list[Group], jobs: bool) -> None:
        """Sets a plan up for these groups. With `jobs`, the pods of Jobs may move too."""
        self._snapshot, self._cache = snapshot, simulation.cache
        self._simulation = simulation
        self._groups = groups
        self._jobs = jobs
        self._movers = Movers(snapshot, self._cache)

    def plan(self, only: Set[str] | None, stepwise: bool, steps: int) -> tuple[Plan, Layout]:
        """Finds the moves, among `only` these UIDs. A `stepwise` plan works by evicting one pod at a time."""
        groups = self._groups
        priority = min(group.priority for group in groups)
        movable = self._movers.movable(priority, self._jobs)
        movable = movable if only is None else replace(movable, uids=movable.uids & only)
        if short := self._lack_of_memory():
            return Plan(feasible=False, summary=short), NO_MOVES
        settle = partial(self._settled_whole, self._what_if())
        search = MoveSearch(self._what_if(), movable, settle if stepwise else None, steps)
        layout = search.run(groups)
        if layout is None:
            return self._no_plan(groups, movable, priority, search.was_cut_short, steps // 4), NO_MOVES
        natural = settle(layout)
        layout = natural or layout
        members = [member for group in groups for member in group.members]
        members += [movable.member(move.old.uid) for move in layout.moves]
        summary = (
            f"it fits after {counted(len(layout.moves), 'move')}" if layout.moves else "it needs no move"
        )
        if search.was_cut_short and layout.moves:
            summary += ". The search was cut short, so fewer may do"
        if not natural:
            summary += (
                ". The scheduler would not choose these places by itself, so --apply looks for another plan"
            )
        plan = Plan(
            feasible=True,
            summary=summary,
            moves=move_views(layout),
            nodes=sorted({target.node for target in layout.targets}),
            cut_short=search.was_cut_short and bool(layout.moves),
            not_judged=not_judged(self._snapshot, self._cache, members),
        )
        return plan, layout

    def _what_if(self) -> Simulation:
        simulation = self._simulation.afresh()
        for group in self._groups:
            simulation.as_seen_by(group)
        for pod in self._cache.bound.values():
            if pod.ends_by is not None:
                simulation.remove(pod)
        return simulation

    def _settled_whole(self, simulation: Simulation, layout: Layout) -> Layout | None:
        layout = settled(simulation, layout, self._movers.member)
        return layout if all(move.new for move in layout.moves) else None

    def _lack_of_memory(self) -> str | None:
        """Says so if the whole cluster has too little device memory free, which no move mends."""
        simulation, needed, groups = self._what_if(), dict[str, int](), self._groups
        if all(place_group(simulation, group) for group in groups):
            return None
        simulation = self._what_if()
        for wanted in (
            each for group in groups for member in group.members for each in member.pod.demand.chips
        ):
            whole = wanted.chip.memory_allocatable
            memory = peak((ask.kind, ask.count * (ask.memory or whole)) for ask in wanted.asks)
            needed[wanted.chip.name] = needed.get(wanted.chip.name, 0) + memory
        states = list(filter(None, map(simulation.state, self._cache.nodes)))
        for chip, memory in needed.items():
            loads = [load for state in states for load in state.loads.get(chip, ())]
            free = sum(max(load.device.memory - load.memory, 0) for load in loads if load.device.healthy)
            if free < memory:
                return (
                    f"no move helps: it needs {memory} MiB of {chip}, and the whole cluster has {free} free"
                )
        return None

    def _no_plan(
        self, groups: list[Group], movable: Movable, priority: int, cut_short: bool, steps: int
    ) -> Plan:
        """Says what stands in the way, by looking for the plan that there would be without it."""
        plan = Plan(feasible=False, cut_short=cut_short, summary="")
        simulation = self._what_if()
        if layout := MoveSearch(simulation, movable, lambda found: found, steps).run(groups):
            stranded = [
                move.old for move in settled(simulation, layout, movable.member).moves if not move.new
            ]
            plan.stranded = [pod.label for pod in stranded]
            plan.obstacles = [Obstacle(pod.label, pod.node, "it has nowhere else to go") for pod in stranded]
        elif layout := MoveSearch(
            simulation, Movable(self._cache.bound.keys(), movable.member), lambda found: found, steps
        ).run(groups):
            pins = [(move.old, self._movers.pin(move.old, priority, self._jobs)) for move in layout.moves]
            if not any(why for _, why in pins):
                pins = [
                    (pod, "a disruption budget lets only some go")
                    for pod, _ in pins
                    if pod.uid in movable.budgets
                ]
            plan.obstacles = [Obstacle(pod.label, pod.node, why) for pod, why in pins if why]
        plan.summary = "the search was cut short before it found a plan" if cut_short else "there is no plan"
        if plan.obstacles:
            plan.summary += "; where the least is in the way, these pods cannot move"
        elif not cut_short:
            plan.summary += "; more than other device pods stands in its way, so see npugate explain"
        return plan
