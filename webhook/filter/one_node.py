"""A pod's prospects on the one node that a scheduler has chosen, or asks about."""

from webhook.filter.fit import fit
from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.model.demand import PendingPod
from webhook.model.group import alone
from webhook.model.reasons import Refusal
from webhook.state.cache import ClusterCache
from webhook.wire.demands import read_pending_pod
from webhook.wire.volcano import Predicate, Task


def options_on(simulation: Simulation, pod: PendingPod, node: str) -> Options:
    """The options of a pod whose scheduler has found that the node has the CPU and memory for it."""
    group = alone(pod, {node}, passed_filters=True)
    return Options(simulation.as_seen_by(group), group.members[0])


def refusal_for_volcano(simulation: Simulation, asked: Predicate, now: float) -> Refusal | None:
    """Why a task cannot go on a node, once Volcano's other choices for that node have been carried out."""
    cache, node = simulation.cache, asked.node.name
    pod, held = _device_pod(asked.task, cache), cache.allocations(node)
    if pod is None or pod.scheduler not in cache.settings.policy.allocate_for:
        return None
    # Volcano asks again after each pod that it would evict, and must hear when that is enough.
    for leaving in filter(None, map(held.get, asked.releasing)):
        if leaving.ends_by is None or leaving.ends_by > now:
            simulation.remove(leaving)
    for task in asked.placed:
        if task.uid != pod.uid and task.uid not in held and (other := _device_pod(task, cache)):
            state = simulation.state(node)
            if state and (placement := fit(state, other.demand, simulation.search_budget, cache.mix)):
                simulation.place(placement.allocation(other))
    return options_on(simulation, pod, node).refusal(node)


def _device_pod(task: Task, cache: ClusterCache) -> PendingPod | None:
    pod = cache.waiting.get(task.uid) or read_pending_pod(task.read_pod(), cache.settings)
    return pod if pod and pod.demand.chips else None
