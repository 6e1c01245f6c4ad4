"""Says what would become of the device pods on some nodes, if those were drained."""

from collections.abc import Sequence

from msgspec.structs import replace

from webhook.filter.members import whole_gang
from webhook.filter.placing import place_group
from webhook.filter.simulation import Simulation
from webhook.model.allocation import Allocation
from webhook.model.group import Group
from webhook.model.text import counted
from webhook.planning.movable import OF_DAEMON_SET, PROTECTED, Movers
from webhook.planning.moves import Layout, Movable, Move, MoveSearch, settled
from webhook.planning.plan import Obstacle, Plan, move_views, not_judged
from webhook.state.snapshot import Snapshot


def plan_drain(snapshot: Snapshot, simulation: Simulation, nodes: Sequence[str]) -> tuple[Plan, Layout]:
    cache, movers = simulation.cache, Movers(snapshot, simulation.cache)
    pods = [
        pod
        for node in dict.fromkeys(nodes)
        for pod in cache.bound_state(node).allocations
        if pod.ends_by is None and movers.why_not_replaced(pod) != OF_DAEMON_SET
    ]
    for node in nodes:
        simulation.without_node(node)
    replaced = [pod for pod in pods if not movers.why_not_replaced(pod)]
    moves = [Move(pod, None) for pod in pods if movers.why_not_replaced(pod)]
    moves += _gangs_moves(simulation, movers, [pod for pod in replaced if pod.gang])
    lone, cut_short = _lone_moves(simulation, movers, [pod for pod in replaced if not pod.gang])
    layout = Layout([], moves + lone)
    stranded = [move.old for move in layout.moves if not move.new]
    obstacles = [
        Obstacle(pod.label, pod.node, movers.why_not_replaced(pod) or "it has nowhere else to go")
        for pod in stranded
    ]
    obstacles += [Obstacle(pod.label, pod.node, PROTECTED) for pod in pods if movers.is_protected(pod)]
    summary = f"{len(pods) - len(stranded)} of {counted(len(pods), 'device pod')} would find a new place"
    plan = Plan(
        feasible=not obstacles,
        summary=summary + ". The search was cut short, so more may" * cut_short
        if pods
        else "no device pod is there",
        moves=move_views(layout),
        stranded=sorted(pod.label for pod in stranded),
        obstacles=obstacles,
        broken_gangs=sorted({f"{pod.namespace}/{pod.gang.name}" for pod in pods if pod.gang}),
        cut_short=cut_short,
        not_judged=not_judged(snapshot, cache, [movers.member(pod.uid) for pod in replaced]),
    )
    return plan, layout


def _gangs_moves(simulation: Simulation, movers: Movers, pods: list[Allocation]) -> list[Move]:
    """A gang's lost members are replaced together, each in its block's SuperPod."""
    cache, moves = simulation.cache, list[Move]()
    for gang in cache.gangs.all() if pods else ():
        if lost := {pod.uid: pod for pod in pods if pod.gang and pod.gang.key == gang.key}:
            rest = replace(gang, bound=[pod for pod in gang.bound if pod.uid not in lost])
            group = whole_gang(rest, [movers.member(uid).pod for uid in lost], cache)
            targets = {target.allocation.uid: target.allocation for target in place_group(simulation, group)}
            moves += [Move(pod, targets.get(uid)) for uid, pod in lost.items()]
    return moves


def _lone_moves(simulation: Simulation, movers: Movers, pods: list[Allocation]) -> tuple[list[Move], bool]:
    """As the scheduler would place them. If that strands any, another packing is looked for."""
    moves = settled(simulation, Layout([], [Move(pod, None) for pod in pods]), movers.member).moves
    if all(move.new for move in moves):
        return moves, False
    search = MoveSearch(simulation, Movable(frozenset(), movers.member))
    if packed := search.run([Group([movers.member(pod.uid) for pod in pods])]):
        targets = {target.uid: target for target in packed.targets}
        return [Move(pod, targets[pod.uid]) for pod in pods], False
    return moves, search.was_cut_short
