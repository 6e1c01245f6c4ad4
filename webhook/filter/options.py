"""One pod's prospects on each node of a simulation: its devices, CPU and memory, and its quota."""

from collections.abc import Iterator, Sequence, Set

from webhook.filter.fit import fit
from webhook.filter.quota import Allowance
from webhook.filter.simulation import Simulation
from webhook.model.device import NodeInfo
from webhook.model.group import Member
from webhook.model.holding import Holding
from webhook.model.host import ONE, SOLE
from webhook.model.reasons import Reason, Refusal, Shortfall


class Options:
    """Good until the simulation next changes."""

    def __init__(self, simulation: Simulation, member: Member, nodes: Set[str] | None = None) -> None:
        """`nodes` narrows the member's offer."""
        self.simulation = simulation
        self.member = member
        self.applicant = applicant = member.applicant
        self.nodes = member.offered if nodes is None else nodes
        self.allowance = Allowance(simulation, applicant)
        self.over_quota = self.allowance.refuses_anywhere(applicant.demand)
        self._ranking = simulation.ranking(applicant.demand, self.nodes)

    @property
    def is_settled(self) -> bool:
        """False while a node's search has been put off."""
        return self.simulation.effort.steps_left > 0 or self._ranking.stale.isdisjoint(self.nodes)

    def with_room(self) -> Iterator[tuple[float, str]]:
        """The nodes whose devices can take the pod, best first, each with its rank."""
        return self._ranking.best_first(self.nodes)

    def fitting(self) -> Iterator[str]:
        if self.over_quota:
            return iter(())
        return (node for _, node in self.with_room() if not self._refusal_beside_devices(node))

    def best(self) -> Holding | None:
        """A pod takes the room that was kept for it, and leaves other room to pods that have none."""
        preferred = self.member.preferred
        if preferred and preferred in self.nodes and not self.refusal(preferred):
            return self.holding_on(preferred)
        node = next(self.fitting(), None)
        return None if node is None else self.holding_on(node)

    def holding_on(self, node: str) -> Holding:
        state = self.simulation.state(node)
        placement = fit(state, self.applicant.demand) if state else None
        assert placement
        return placement.holding(self.applicant)

    def has_room(self, node: str) -> bool:
        return node in self._ranking.ranks

    def refusal(self, node: str) -> Refusal | None:
        if node not in self._ranking.ranks:
            return self._ranking.refusal(node, self.simulation.state, self.simulation.effort)
        return self.over_quota or self._refusal_beside_devices(node)

    def ever_fits(self, info: NodeInfo) -> bool:
        """Whether its devices could take the pod if they were idle and well."""
        return self._ranking.ever_fits(info, self.simulation.effort)

    def host_refusal(
        self, info: NodeInfo, gone: Sequence[Holding] = (), empty: bool = False
    ) -> Refusal | None:
        """What the node lacks of CPU, memory and the like, once these pods have gone, or all."""
        # kube-scheduler knows nothing of the room that is kept.
        if not info.allocatable or (
            self.member.vouched and info.name not in self.simulation.ledger.bookings.kept_on
        ):
            return None
        for resource, needed in self.applicant.host.requests:
            total = ONE if resource.startswith(SOLE) else info.allocatable.get(resource, 0)
            free = total if empty else total - self.simulation.requested(info.name, resource)
            free += sum(amount for pod in gone for name, amount in pod.requests if name == resource)
            if needed > free:
                shortfall = Shortfall(Reason.HOST, needed, max(free, 0), detail=resource.partition(",")[0])
                return Refusal((shortfall,), permanent=needed > total)
        return None

    def _refusal_beside_devices(self, node: str) -> Refusal | None:
        state = self.simulation.state(node)
        if state and (lacking := self.host_refusal(state.info)):
            return lacking
        # The memory of a whole device is known only once the node is, and so is which slices are raised.
        chips = self.applicant.demand.chips
        if self.allowance.limits and any(len(each.asks) > 1 or not each.asks[0].memory for each in chips):
            return self.allowance.refuses(self.holding_on(node))
        return None
