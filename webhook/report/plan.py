"""Tells which moves would make room, and what the nodes would look like after a plan."""

from collections.abc import Set

from webhook.admission.verdict import Batch, Verdict
from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.model.errors import InputError
from webhook.model.group import Group
from webhook.model.node import node_state
from webhook.planning.groups import decisions_for, read_replicas
from webhook.planning.moves import NO_MOVES, STEPS, Layout
from webhook.planning.plan import Plan
from webhook.planning.room import RoomPlanner
from webhook.report.forecast import IN_A_COMMAND, forecast
from webhook.report.view import NodeView, node_view
from webhook.state.cache import ClusterCache
from webhook.state.snapshot import Snapshot

_MOST_PODS = 2000


def plan_room(
    snapshot: Snapshot,
    simulation: Simulation,
    batches: list[Batch],
    jobs: bool = False,
    only: Set[str] | None = None,
    stepwise: bool = False,
    steps: int = STEPS,
) -> tuple[Plan, Layout]:
    """The plan for new pods, or for one that waits. The options are those of `RoomPlanner`."""
    cache, groups = simulation.cache, list[Group]()
    if sum(batch.count for batch in batches) > _MOST_PODS:
        raise InputError(f"a plan is for at most {_MOST_PODS} pods; plan for fewer replicas")
    for series in decisions_for(read_replicas(batches, cache), cache, _MOST_PODS, {}):
        for decision in series:
            if not isinstance(decision.group, Group):
                return Plan(feasible=False, summary=decision.group), NO_MOVES
            groups.append(decision.group)
    if not groups:
        raise InputError("it asks npugate for no device, so there is no room to make")
    first = groups[0].members[0]
    outcome = forecast(simulation, Verdict(pods=batches), first.pod.namespace, snapshot.taken, IN_A_COMMAND)
    over_quota = Options(simulation.afresh().as_seen_by(groups[0]), first, set()).over_quota
    if outcome and (outcome.outlook == "never fits" or over_quota):
        return Plan(feasible=False, summary=f"no move helps: {outcome.detail}"), NO_MOVES
    return RoomPlanner(snapshot, simulation, groups, jobs).plan(only, stepwise, steps)


def before_and_after(cache: ClusterCache, layout: Layout) -> tuple[list[NodeView], list[NodeView]]:
    """The nodes that a layout changes, as they are and as they would be."""
    gone = {move.old.uid for move in layout.moves}
    new = [*layout.targets, *(move.new for move in layout.moves if move.new)]
    names = sorted({pod.node for pod in (*new, *(move.old for move in layout.moves))})
    before = [state for name in names if (state := cache.bound_state(name)).loads]
    after = [
        node_state(
            state.info,
            [pod for pod in state.allocations if pod.uid not in gone and pod.ends_by is None]
            + [pod for pod in new if pod.node == state.info.name],
        )
        for state in before
    ]
    old, new_views = (
        [node_view(state, cache.super_pod_of(state.info.name)) for state in states]
        for states in (before, after)
    )
    return old, new_views
