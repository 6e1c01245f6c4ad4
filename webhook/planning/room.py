"""Plans the moves that make room for a pod, a workload or a gang."""

from collections.abc import Set
from functools import cached_property, partial
from itertools import islice

from msgspec.structs import replace

from webhook.filter.placing import place_group
from webhook.filter.simulation import Simulation
from webhook.model.container import peak
from webhook.model.demand import PendingPod
from webhook.model.group import Group
from webhook.model.text import counted
from webhook.planning.groups import group_of
from webhook.planning.movable import Movers
from webhook.planning.moves import NO_MOVES, Layout, Movable, MoveSearch, settled
from webhook.planning.plan import Obstacle, Plan, move_views, not_judged
from webhook.state.snapshot import Snapshot

_MOST_HIGHER = 200


class RoomPlanner:
    def __init__(self, snapshot: Snapshot, simulation: Simulation, groups: list[Group], jobs: bool) -> None:
        """Sets a plan up for these groups. With `jobs`, the pods of Jobs may move too."""
        self._snapshot, self._cache = snapshot, simulation.cache
        self._simulation = simulation
        self._groups = groups
        self._jobs = jobs
        self._priority = min(group.priority for group in groups)
        self._movers = Movers(snapshot, self._cache)

    def plan(self, only: Set[str] | None, stepwise: bool, steps: int) -> tuple[Plan, Layout]:
        """Finds the moves, among `only` these UIDs. A `stepwise` plan works by evicting one pod at a time."""
        groups = self._groups
        doubts = [
            word for group in groups for each in group.members for word in self._cache.unjudged(each.pod)
        ]
        if stepwise and (why := _why_unsure(groups, doubts)):
            return Plan(feasible=False, summary=f"nothing is evicted for it, since {why}"), NO_MOVES
        movable = self._movers.movable(self._priority, self._jobs, stepwise)
        movable = movable if only is None else replace(movable, uids=movable.uids & only)
        unmoved = self._without_moves()
        if not unmoved and (short := self._lack_of_memory()):
            return Plan(feasible=False, summary=short), NO_MOVES
        settle = partial(self._settled_whole, self._what_if())
        search = MoveSearch(
            self._what_if(), movable, settle if stepwise else None, steps, self._keeps_its_room
        )
        layout = unmoved or search.run(groups)
        if layout is None:
            return self._no_plan(movable, stepwise, search.was_cut_short, steps // 4), NO_MOVES
        natural = settle(layout)
        layout = natural or layout
        doubts += [word for move in layout.moves for word in self._movers.unjudged(move.old)]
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
            not_judged=not_judged(self._snapshot, self._cache, doubts),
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

    def _keeps_its_room(self, layout: Layout) -> bool:
        return not self._taker_of(layout)

    def _taker_of(self, layout: Layout) -> PendingPod | None:
        """A pending pod of higher priority that would take so much of the freed room that the plan fails."""
        if not layout.moves or not self._higher:
            return None
        simulation, takers = self._what_if(), []
        for move in layout.moves:
            simulation.remove(move.old)
        for group in self._higher:
            takers += [group.members[0].pod] * bool(place_group(simulation.as_seen_by(group), group))
        moved = [Group([self._movers.member(move.old.uid)]) for move in layout.moves]
        if takers and not all(place_group(simulation, group) for group in (*self._groups, *moved)):
            return takers[0]
        return None

    @cached_property
    def _higher(self) -> list[Group]:
        """The pods and gangs that wait with a higher priority, in the scheduler's order."""
        cache, own = self._cache, {group.gang for group in self._groups} - {""}
        firsts: dict[str, PendingPod] = {}
        for pod in sorted(cache.waiting.values(), key=lambda pod: (-pod.priority, pod.created)):
            is_tried = pod.scheduler == cache.settings.scheduler_name and not pod.host.is_gated
            if is_tried and pod.priority > self._priority and not (pod.gang and pod.gang.key in own):
                firsts.setdefault(pod.gang.key if pod.gang else pod.uid, pod)
        groups = (group_of(pod, cache) for pod in islice(firsts.values(), _MOST_HIGHER))
        return [group for group in groups if isinstance(group, Group)]

    def _settled_whole(self, simulation: Simulation, layout: Layout) -> Layout | None:
        layout = settled(simulation, layout, self._movers.member)
        return layout if all(move.new for move in layout.moves) else None

    def _without_moves(self) -> Layout | None:
        """Where the scheduler would put the groups, if they fit as things are."""
        simulation = self._what_if()
        placed = [place_group(simulation, group) for group in self._groups]
        return Layout([each.allocation for group in placed for each in group], []) if all(placed) else None

    def _lack_of_memory(self) -> str | None:
        """Says so if the whole cluster has too little device memory free, which no move mends."""
        simulation, needed, groups = self._what_if(), dict[str, int](), self._groups
        for wanted in (
            each for group in groups for member in group.members for each in member.pod.demand.chips
        ):
            whole = wanted.chip.memory_allocatable
            memory = peak((ask.kind, ask.count * (ask.memory or whole)) for ask in wanted.asks)
            needed[wanted.chip.name] = needed.get(wanted.chip.name, 0) + memory
        states = list(filter(None, map(simulation.state, self._cache.nodes)))
        for chip, memory in needed.items():
            loads = [load for state in states for load in state.loads.get(chip, ())]
            free = sum(max(load.device.memory - load.memory, 0) for load in loads if load.device.usable)
            if free < memory:
                return (
                    f"no move helps: it needs {memory} MiB of {chip}, and the whole cluster has {free} free"
                )
        return None

    def _no_plan(self, movable: Movable, for_sure: bool, cut_short: bool, steps: int) -> Plan:
        """Says what stands in the way, by looking for the plan that there would be without it."""
        plan = Plan(feasible=False, cut_short=cut_short, summary="")
        simulation, groups = self._what_if(), self._groups
        if layout := MoveSearch(simulation, movable, lambda found: found, steps).run(groups):
            stranded = [
                move.old for move in settled(simulation, layout, movable.member).moves if not move.new
            ]
            plan.stranded = [pod.label for pod in stranded]
            plan.obstacles = [Obstacle(pod.label, pod.node, "it has nowhere else to go") for pod in stranded]
            if not stranded and (taker := self._taker_of(layout)):
                plan.obstacles = [
                    Obstacle(taker.label, layout.targets[0].node, "it waits with a higher priority")
                ]
                plan.summary = "there is no plan; this pod would take the room that the moves make"
                return plan
        elif layout := MoveSearch(
            simulation, Movable(self._cache.bound.keys(), movable.member), lambda found: found, steps
        ).run(groups):
            pins = [
                (move.old, self._movers.pin(move.old, self._priority, self._jobs, for_sure))
                for move in layout.moves
            ]
            if not any(why for _, why in pins):
                pins = [
                    (pod, "a disruption budget, or its Job's retries, lets only some go")
                    for pod, _ in pins
                    if movable.budgets.get(pod.uid)
                ]
            plan.obstacles = [Obstacle(pod.label, pod.node, why) for pod, why in pins if why]
        plan.summary = "the search was cut short before it found a plan" if cut_short else "there is no plan"
        if plan.obstacles:
            plan.summary += "; where the least is in the way, these pods cannot move"
        elif not cut_short:
            plan.summary += "; more than other device pods stands in its way, so see npugate explain"
        return plan


def _why_unsure(groups: list[Group], doubts: list[str]) -> str | None:
    """Why the groups might not start even once they have room."""
    if any(member.absent for group in groups for member in group.members):
        return "its gang's other members are not made yet, and no room can be reserved for them from here"
    return f"it might still not start; not judged: {', '.join(dict.fromkeys(doubts))}" if doubts else None
