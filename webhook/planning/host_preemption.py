"""Judges the victims that kube-scheduler has chosen to win CPU or memory for a lone pod.

kube-scheduler knows nothing of devices, so left alone it evicts on node after node for a pod that gets none.
"""

from collections.abc import Callable, Mapping, Set

from msgspec import Struct

from webhook.filter.fit import fit
from webhook.filter.placing import place_group
from webhook.filter.quota import QuotaLeft
from webhook.filter.simulation import Simulation
from webhook.model.demand import PendingPod
from webhook.model.group import alone
from webhook.planning.preemption import is_leaving, plan_preemption, to_evict
from webhook.planning.victims import Victims


class HostPreemption(Struct):
    """What kube-scheduler proposes for a pod, beside the nodes where it needs no victim."""

    pod: PendingPod
    victims: Mapping[str, Victims]  # By node, those of them that hold devices.
    over_budget: Set[str]  # The nodes where the victims would break a disruption budget.
    offered: Set[str]

    def useful_nodes(self, simulation: Simulation, now: float) -> list[str]:
        """The nodes where its victims would let the pod start, unless the pod can start at less cost."""
        group, preempts = alone(self.pod, self.offered, True), simulation.cache.settings.preemption
        if place_group(simulation.as_seen_by(group), group):
            return []
        if (own_plan := plan_preemption(simulation, group, now)) and not to_evict(own_plan):
            return []

        def fits(node: str) -> bool:
            state = simulation.state(node)
            placement = fit(state, self.pod.demand, simulation.search_budget) if state else None
            quota = QuotaLeft(simulation, self.pod)
            return bool(placement and not quota.refuses(placement.allocation(self.pod)))

        def can_be_won(node: str) -> bool:
            return bool(plan_preemption(simulation, alone(self.pod, {node}, True), now))

        def afterwards(test: Callable[[str], bool], node: str) -> bool:
            start = simulation.mark()
            leaving = [pod for pod in simulation.cache.allocations(node).values() if is_leaving(pod, now)]
            for pod in (*self.victims[node], *leaving):
                simulation.remove(pod)
            holds = test(node)
            simulation.roll_back(start)
            return holds

        for nodes in self.victims.keys() - self.over_budget, self.victims.keys() & self.over_budget:
            if enough := [node for node in nodes if afterwards(fits, node)]:
                return enough
            if preempts and own_plan:
                return []
            if preempts and (winnable := [node for node in nodes if afterwards(can_be_won, node)]):
                return winnable
        return []
