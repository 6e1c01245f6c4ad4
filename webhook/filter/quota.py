"""Namespace quotas on device memory and cores."""

from collections.abc import Mapping

from webhook.filter.simulation import Simulation
from webhook.model.allocation import Allocation, quota_charges
from webhook.model.container import peak
from webhook.model.demand import Demand, PendingPod
from webhook.model.quota import Limit
from webhook.model.reasons import Reason, Refusal, Shortfall


class QuotaLeft:
    """What the quotas that cover a pod have left in a simulation."""

    def __init__(self, simulation: Simulation, pod: PendingPod) -> None:
        self._catalogue = simulation.cache.settings.catalogue
        self.limits = [
            each for each in simulation.cache.quotas.limits(pod.namespace) if each.covers(pod.scopes)
        ]
        self._used = {limit: simulation.charged(pod.namespace, limit) for limit in self.limits}

    def refuses(self, allocation: Allocation) -> Refusal | None:
        charges = quota_charges(allocation.shares, self._catalogue) if self.limits else {}
        return self._exceeded(charges, self._used)

    def refuses_anywhere(self, demand: Demand) -> Refusal | None:
        return self._exceeded(_least_charges(demand), self._used) if self.limits else None

    def refuses_for_ever(self, demand: Demand) -> Refusal | None:
        return self._exceeded(_least_charges(demand), {})

    def _exceeded(self, charges: Mapping[str, int], used: Mapping[Limit, int]) -> Refusal | None:
        for resource, needed in charges.items():
            left = [
                (each.amount - used.get(each, 0), each.amount)
                for each in self.limits
                if each.resource == resource
            ]
            free, amount = min(left, default=(needed, 0))
            if needed > (free := max(free, 0)):
                detail = f"limits.{resource}: needs {needed}, {free} of {amount} left"
                return Refusal((Shortfall(Reason.QUOTA, needed, free, detail=detail),))
        return None


def _least_charges(demand: Demand) -> dict[str, int]:
    """The least that a demand is charged on any node. A whole device's memory is unknown, so it is 1."""
    charges = {}
    for wanted in demand.chips:
        charges[wanted.chip.memory_resource] = peak(
            (ask.kind, ask.count * (ask.memory or 1)) for ask in wanted.asks
        )
        charges[wanted.chip.core_resource] = peak((ask.kind, ask.count * ask.cores) for ask in wanted.asks)
    return charges
