"""A namespace's quotas on devices, and its share of the room that may be reserved."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from webhook.filter.simulation import Simulation
from webhook.model.allocation import Allocation, quota_charges
from webhook.model.container import peak
from webhook.model.demand import Demand, PendingPod
from webhook.model.quota import Limit, accounts_of
from webhook.model.reasons import Reason, Refusal, Shortfall
from webhook.wire.reservations import reserved_until

# Of a chip's memory, what a namespace may have reserved for more than one pod or gang.
_MOST_RESERVED = 0.5


class QuotaLeft:
    """What the quotas that cover a pod have left in a simulation."""

    def __init__(self, simulation: Simulation, pod: PendingPod) -> None:
        self._simulation, self._namespace = simulation, pod.namespace
        self._catalogue = simulation.cache.settings.catalogue
        self.limits = [
            each for each in simulation.cache.quotas.limits(pod.namespace) if each.covers(pod.scopes)
        ]
        self._used = {limit: simulation.charged(pod.namespace, limit) for limit in self.limits}

    def refuses(self, allocation: Allocation) -> Refusal | None:
        charges = quota_charges(allocation.shares, self._catalogue) if self.limits else {}
        return self._refusal(charges)

    def refuses_anywhere(self, demand: Demand) -> Refusal | None:
        return self._refusal(_least_charges(demand)) if self.limits else None

    def refuses_together(self, pods: Iterable[PendingPod]) -> Refusal | None:
        """Why the quotas have no room for all these pods at once, if they have none."""
        charges: Counter[str] = Counter()
        for pod in pods if self.limits else ():
            charges.update(_least_charges(pod.demand))
        return self._refusal(charges)

    def refuses_for_ever(self, demand: Demand) -> Refusal | None:
        return self._exceeded(_least_charges(demand), {})

    def _refusal(self, charges: Mapping[str, int]) -> Refusal | None:
        """Why the quotas have no room for these charges, and whether only reservations take it."""
        if (why := self._exceeded(charges, self._used)) is None:
            return None
        reserved = [
            each for each in self._simulation.reserved() if each.allocation.namespace == self._namespace
        ]
        accounts = [entry for each in reserved for entry in accounts_of(each.allocation, self._catalogue)]
        used = {
            limit: total - sum(amount for account, amount in accounts if limit.counts(account))
            for limit, total in self._used.items()
        }
        if self._exceeded(charges, used):
            return why
        return replace(why, reserved_until=reserved_until(reserved))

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
        charges[wanted.chip.count_resource] = peak((ask.kind, ask.count) for ask in wanted.asks)
        charges[wanted.chip.memory_resource] = peak(
            (ask.kind, ask.count * (ask.memory or 1)) for ask in wanted.asks
        )
        charges[wanted.chip.core_resource] = peak((ask.kind, ask.count * ask.cores) for ask in wanted.asks)
    return charges


def exceeds_share(simulation: Simulation, rooms: Sequence[Allocation]) -> bool:
    """Whether reserving these rooms, beside those that their namespace has, would keep too much idle."""
    others = [
        each.allocation for each in simulation.reserved() if each.allocation.namespace == rooms[0].namespace
    ]
    old, new, nodes = _memory_by_chip(others), _memory_by_chip(rooms), simulation.cache.nodes.values()
    for chip in old.keys() & new.keys():
        total = sum(
            each.memory
            for node in nodes
            if chip in node.inventories
            for each in node.inventories[chip].devices
        )
        if old[chip] + new[chip] > _MOST_RESERVED * total:
            return True
    return False


def _memory_by_chip(rooms: Iterable[Allocation]) -> Counter[str]:
    memory: Counter[str] = Counter()
    for use in (use for room in rooms for use in room.uses):
        memory[use.chip] += use.memory
    return memory
