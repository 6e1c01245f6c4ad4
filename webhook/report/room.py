"""Plans the moves that make room for a pod, a workload or a gang."""

from collections.abc import Set
from functools import partial

from msgspec.structs import replace

from webhook.admission.verdict import Batch, Verdict
from webhook.filter.gangs import group_for, whole_gang
from webhook.filter.moves import STEPS, Layout, Movable, MoveSearch, settled
from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.model.demand import Applicant, peak
from webhook.model.errors import InputError
from webhook.model.gang import Gang
from webhook.model.group import Group, alone
from webhook.model.text import counted
from webhook.report.forecast import IN_A_COMMAND, forecast
from webhook.report.movers import Movers
from webhook.report.plan import Obstacle, Plan, move_views, not_judged
from webhook.report.snapshot import Snapshot
from webhook.state.ledger import Ledger
from webhook.wire.demands import read_applicant

_MOST_PODS = 2000
_NOTHING = Layout([], [])


class RoomPlanner:
    def __init__(
        self, snapshot: Snapshot, simulation: Simulation, batches: list[Batch], jobs: bool = False
    ) -> None:
        """`batches` are new pods, or one that waits in the cluster."""
        self._snapshot, self._ledger = snapshot, simulation.ledger
        self._simulation = simulation
        self._batches = batches
        self._jobs = jobs
        self._movers = Movers(snapshot, self._ledger)

    def plan(
        self, only: Set[str] | None = None, stepwise: bool = False, steps: int = STEPS
    ) -> tuple[Plan, Layout]:
        """`stepwise` wants a plan that works by evicting one pod at a time. `only` these UIDs may move."""
        groups = _groups(self._batches, self._ledger)
        if isinstance(groups, str):
            return Plan(feasible=False, summary=groups), _NOTHING
        priority = min(group.priority for group in groups)
        movable = self._movers.movable(priority, self._jobs)
        movable = movable if only is None else replace(movable, uids=movable.uids & only)
        if short := self._beyond_moves(groups):
            return Plan(feasible=False, summary=short), _NOTHING
        settle = partial(self._settled_whole, self._what_if(groups))
        search = MoveSearch(self._what_if(groups), movable, settle if stepwise else None, steps)
        layout = search.run(groups)
        if layout is None:
            return self._no_plan(groups, movable, priority, search.was_cut_short, steps // 4), _NOTHING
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
            nodes=sorted({seat.node for seat in layout.seats}),
            cut_short=search.was_cut_short and bool(layout.moves),
            not_judged=not_judged(self._snapshot, self._ledger, members),
        )
        return plan, layout

    def _what_if(self, groups: list[Group]) -> Simulation:
        simulation = self._simulation.afresh()
        for group in groups:
            simulation.as_seen_by(group)
        for pod in self._ledger.bound.values():
            if pod.ends_by is not None:
                simulation.remove(pod)
        return simulation

    def _settled_whole(self, simulation: Simulation, layout: Layout) -> Layout | None:
        layout = settled(simulation, layout, self._movers.member)
        return layout if all(move.new for move in layout.moves) else None

    def _beyond_moves(self, groups: list[Group]) -> str | None:
        """Moving pods frees no quota, and no more memory than there is."""
        simulation, needed = self._what_if(groups), dict[str, int]()
        namespace = groups[0].members[0].applicant.namespace
        outcome = forecast(
            self._simulation, Verdict(pods=self._batches), namespace, self._snapshot.taken, IN_A_COMMAND
        )
        if outcome and (
            outcome.outlook == "never fits" or Options(simulation, groups[0].members[0], set()).over_quota
        ):
            return f"no move helps: {outcome.detail}"
        for wanted in (
            each for group in groups for member in group.members for each in member.applicant.demand.chips
        ):
            whole = wanted.chip.memory_allocatable
            memory = peak((ask.kind, ask.count * (ask.memory or whole)) for ask in wanted.asks)
            needed[wanted.chip.name] = needed.get(wanted.chip.name, 0) + memory
        states = list(filter(None, map(simulation.state, self._ledger.nodes)))
        for chip, memory in needed.items():
            loads = [load for state in states for load in state.loads.get(chip, ())]
            free = sum(max(load.device.memory - load.memory, 0) for load in loads if load.device.healthy)
            if free < memory and outcome and outcome.outlook != "fits now":
                return (
                    f"no move helps: it needs {memory} MiB of {chip}, and the whole cluster has {free} free"
                )
        return None

    def _no_plan(
        self, groups: list[Group], movable: Movable, priority: int, cut_short: bool, steps: int
    ) -> Plan:
        """Says what stands in the way, by looking for the plan that there would be without it."""
        plan = Plan(feasible=False, cut_short=cut_short, summary="")
        simulation = self._what_if(groups)
        if layout := MoveSearch(simulation, movable, lambda found: found, steps).run(groups):
            stranded = [
                move.old for move in settled(simulation, layout, movable.member).moves if not move.new
            ]
            plan.stranded = [pod.label for pod in stranded]
            plan.obstacles = [Obstacle(pod.label, pod.node, "it has nowhere else to go") for pod in stranded]
        elif layout := MoveSearch(
            simulation, Movable(self._ledger.bound.keys(), movable.member), lambda found: found, steps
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


def _groups(batches: list[Batch], ledger: Ledger) -> list[Group] | str:
    """The pods to seat, or why they cannot be yet."""
    if sum(batch.count for batch in batches) > _MOST_PODS:
        raise InputError(f"a plan is for at most {_MOST_PODS} pods; plan for fewer replicas")
    groups: list[Group] = []
    gangs: dict[object, list[Applicant]] = {}
    for number, batch in enumerate(batches):
        pod = read_applicant(batch.pod, ledger.settings)
        if pod and pod.gang and pod.uid in ledger.waiting and (gang := ledger.gangs.get(pod.gang.key)):
            group = group_for(gang, pod, ledger, lambda member: ledger.nodes_for(member.host))
            return [group] if isinstance(group, Group) else group
        for copy in range(batch.count) if pod else ():
            assert pod is not None
            new = pod if pod.uid in ledger.waiting else replace(pod, uid=f"new {number} {copy}")
            if new.gang:
                gangs.setdefault((batch.gang, copy // (batch.per_gang or batch.count)), []).append(new)
            else:
                groups.append(alone(new, ledger.nodes_for(new.host)))
    for number, pods in enumerate(gangs.values()):
        block = max(pod.gang.block for pod in pods if pod.gang)
        gang = Gang(key=f"gang {number}", namespace=pods[0].namespace, name="", size=0, block=block)
        groups.append(whole_gang(gang, pods, ledger))
    if not groups:
        raise InputError("it asks npugate for no device, so there is no room to make")
    return groups
