"""Namespace quotas on device memory and cores."""

from collections.abc import Mapping

from webhook.filter.simulation import Simulation
from webhook.model.demand import Applicant, Demand, peak
from webhook.model.holding import Holding, quota_charges
from webhook.model.quota import Limit
from webhook.model.reasons import Reason, Refusal, Shortfall


class Allowance:
    """What the quotas that cover a pod have left in a simulation."""

    def __init__(self, simulation: Simulation, pod: Applicant) -> None:
        self._catalogue = simulation.ledger.settings.catalogue
        self.limits = [
            each for each in simulation.ledger.quotas.limits(pod.namespace) if each.covers(pod.traits)
        ]
        self._used = {limit: simulation.charged(pod.namespace, limit) for limit in self.limits}

    def refuses(self, holding: Holding) -> Refusal | None:
        return (
            self._exceeded(quota_charges(holding.grants, self._catalogue), self._used)
            if self.limits
            else None
        )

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
    """The memory of a whole device is known only once the node is, so here it counts as 1."""
    charges = {}
    for wanted in demand.chips:
        charges[wanted.chip.memory_resource] = peak(
            (ask.kind, ask.count * (ask.memory or 1)) for ask in wanted.asks
        )
        charges[wanted.chip.core_resource] = peak((ask.kind, ask.count * ask.cores) for ask in wanted.asks)
    return charges
