"""Says what would become of the device pods on some nodes, if those were drained."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

from msgspec.structs import replace

from webhook.filter.members import whole_gang
from webhook.filter.placing import place_group
from webhook.filter.simulation import Simulation
from webhook.model.allocation import Allocation
from webhook.model.group import Group
from webhook.model.host import ONE
from webhook.model.text import counted
from webhook.planning.movable import NO_RETRY, OF_DAEMON_SET, PROTECTED, Movers
from webhook.planning.moves import Layout, Move
from webhook.planning.plan import Obstacle, Plan, move_views, not_judged
from webhook.state.snapshot import Snapshot
from webhook.wire.disruption import blocks_a_drain

_MOST_PLACEMENTS = 5000  # Over all the orders that are tried.

_Places = dict[str, Allocation]  # Where each pod that finds room goes, by its UID.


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
    lost = dict.fromkeys((pod.uid for pod in movers.fail_their_job(pods)), NO_RETRY)
    lost |= {pod.uid: why for pod in pods if (why := movers.why_not_replaced(pod))}
    replaced = [pod for pod in pods if pod.uid not in lost]
    groups = _replacements(simulation, movers, replaced)
    orders, cut_short = _orders(groups)
    places, safe_order = _worst_order(simulation, orders, len(replaced))
    old = {pod.uid: pod for pod in pods}
    uids = [*lost, *(member.pod.uid for group in groups for member in group.members)]
    layout = Layout([], [Move(old[uid], places.get(uid)) for uid in uids])
    stranded = [move.old for move in layout.moves if not move.new]
    no_room = "it has nowhere else to go" + ", if others take the room first" * bool(safe_order)
    obstacles = [Obstacle(pod.label, pod.node, lost.get(pod.uid, no_room)) for pod in stranded]
    obstacles += _protected(snapshot, nodes)
    summary = f"{len(pods) - len(stranded)} of {counted(len(pods), 'device pod')} would find a new place"
    if safe_order:
        names = ", ".join(member.pod.label for group in safe_order for member in group.members)
        summary += f" in the worst order. Each has room if they go one at a time, in this order: {names}"
    elif cut_short := cut_short and len(places) == len(replaced):
        summary += f", in each of the {len(orders)} orders of eviction that were tried"
    if broken := sorted({f"{pod.namespace}/{pod.gang.name}" for pod in pods if pod.gang}):
        summary += (
            f". It would break {counted(len(broken), 'gang')}, whose other members stop or idle meanwhile"
        )
    doubts = [word for pod in replaced for word in movers.unjudged(pod)]
    if any(cache.requested.of(node).get("pods", 0) > ONE * len(cache.allocations(node)) for node in nodes):
        doubts.append("where the pods with no device would go, and their Jobs' retries")
    plan = Plan(
        feasible=not obstacles,
        summary=summary if pods else "no device pod is there",
        moves=move_views(layout),
        stranded=sorted(pod.label for pod in stranded),
        obstacles=obstacles,
        broken_gangs=broken,
        cut_short=cut_short,
        not_judged=not_judged(snapshot, cache, doubts),
    )
    return plan, layout


def _protected(snapshot: Snapshot, nodes: Sequence[str]) -> list[Obstacle]:
    """The pods on the nodes, with or without devices, that a disruption budget keeps there."""
    budgets = snapshot.budgets_by_namespace()
    return [
        Obstacle(f"{pod.namespace}/{pod.name}", node, PROTECTED)
        for pod in snapshot.pods
        if (node := pod.spec.node_name)
        and node in nodes
        and blocks_a_drain(pod, budgets.get(pod.namespace, ()))
    ]


def _replacements(simulation: Simulation, movers: Movers, pods: list[Allocation]) -> list[Group]:
    """The groups that would replace these pods: each gang's members together, and then the largest first."""
    cache, groups = simulation.cache, list[Group]()
    for gang in cache.gangs.all() if pods else ():
        if lost := {
            pod.uid: movers.member(pod.uid).pod for pod in pods if pod.gang and pod.gang.key == gang.key
        }:
            rest = replace(gang, bound=[pod for pod in gang.bound if pod.uid not in lost])
            groups.append(whole_gang(rest, list(lost.values()), cache))
    lone = [movers.member(pod.uid) for pod in pods if not pod.gang]
    return groups + [
        Group([each]) for each in sorted(lone, key=lambda each: each.pod.demand.size, reverse=True)
    ]


def _orders(groups: list[Group]) -> tuple[list[list[Group]], bool]:
    """The orders in which the replacements may come, the given one first, and whether some are left out."""
    kinds: dict[object, list[Group]] = {}
    for group in groups:
        member = group.members[0]
        likeness = member.pod.demand, member.pod.host, member.pod.namespace, member.pod.scopes, member.offered
        kinds.setdefault(group.gang or likeness, []).append(group)
    most = max(_MOST_PLACEMENTS // (len(groups) or 1), 1)
    orders = list(islice(_interleavings(list(kinds.values())), most + 1))
    if len(orders) <= most:
        return orders, False
    chance = Random(0)
    return [groups, groups[::-1], *(chance.sample(groups, len(groups)) for _ in range(most))], True


def _interleavings(kinds: list[list[Group]]) -> Iterator[list[Group]]:
    """Every order of the groups that differs in which kind comes where."""
    order = [number for number, alike in enumerate(kinds) for _ in alike]
    while True:
        left = [iter(alike) for alike in kinds]
        yield [next(left[number]) for number in order]
        # The next order, as words follow each other in a dictionary.
        rise = next((at for at in reversed(range(len(order) - 1)) if order[at] < order[at + 1]), None)
        if rise is None:
            return
        swap = max(at for at in range(rise, len(order)) if order[at] > order[rise])
        order[rise], order[swap] = order[swap], order[rise]
        order[rise + 1 :] = reversed(order[rise + 1 :])


def _worst_order(simulation: Simulation, orders: list[list[Group]], pods: int) -> tuple[_Places, list[Group]]:
    """The places in the order that strands most, and an order that strands none, if only some do."""
    outcomes, start = [], simulation.mark()
    for order in orders:
        candidates = [each for group in order for each in place_group(simulation, group)]
        outcomes.append({each.allocation.uid: each.allocation for each in candidates})
        simulation.roll_back(start)
    worst = min(outcomes, key=len)
    safe = (order for order, places in zip(orders, outcomes, strict=True) if len(worst) < len(places) == pods)
    return worst, next(safe, [])
