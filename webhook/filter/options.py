"""One pod's prospects on each node of a simulation: its devices, CPU and memory, and its quota."""

from collections.abc import Iterator, Sequence, Set

from msgspec.structs import replace

from webhook.filter.fit import fit
from webhook.filter.quota import QuotaLeft
from webhook.filter.simulation import Simulation
from webhook.model.allocation import Allocation
from webhook.model.group import Member
from webhook.model.host import ONE, SOLE
from webhook.model.node import NodeInfo
from webhook.model.reasons import Reason, Refusal, Shortfall
from webhook.wire.reservations import reserved_until

_SPARE = Refusal((Shortfall(Reason.SPARE),), permanent=True)


class Options:
    """Where one member can go in a simulation, and why not elsewhere, until that next changes."""

    def __init__(self, simulation: Simulation, member: Member, nodes: Set[str] | None = None) -> None:
        """Looks only at `nodes`, if given, in place of all that the member is offered."""
        self.simulation = simulation
        self.member = member
        self.pod = pending = member.pod
        self.nodes = member.offered if nodes is None else nodes
        self._spares = spares = simulation.cache.spares
        self._barred = spares - {member.preferred} if spares and not member.may_take_spare else set()
        if self._barred:
            self.nodes = self.nodes - self._barred
        self.quota = QuotaLeft(simulation, pending)
        self.over_quota = self.quota.refuses_anywhere(pending.demand)
        self._ranking = simulation.ranking(pending, self.nodes)

    @property
    def is_settled(self) -> bool:
        """Whether every node has a verdict, with no search put off for a later call."""
        return self.simulation.search_budget.steps_left > 0 or self._ranking.stale.isdisjoint(self.nodes)

    def with_room(self) -> Iterator[tuple[float, str]]:
        """The nodes whose devices can take the pod, best first and spares last, each with its rank."""
        ranked = self._ranking.best_first(self.nodes)
        if self.member.may_take_spare:
            return iter(sorted(ranked, key=lambda entry: entry[1] in self._spares))
        return ranked

    def fitting(self) -> Iterator[str]:
        if self.over_quota:
            return iter(())
        return (node for _, node in self.with_room() if not self._refusal_beside_devices(node))

    def best(self) -> Allocation | None:
        """The pod's allocation on the node that is reserved for it, else on its best node, else None."""
        preferred = self.member.preferred
        if preferred and preferred in self.nodes and not self.refusal(preferred):
            return self.allocation_on(preferred)
        node = next(self.fitting(), None)
        return None if node is None else self.allocation_on(node)

    def allocation_on(self, node: str) -> Allocation:
        state = self.simulation.state(node)
        placement = fit(state, self.pod.demand, None, self.simulation.cache.mix) if state else None
        assert placement
        return placement.allocation(self.pod)

    def refusal(self, node: str) -> Refusal | None:
        why: Refusal | None
        if node in self._barred:
            return _SPARE
        if node not in self._ranking.ranks:
            why = self._ranking.refusal(node, self.simulation.state, self.simulation.search_budget)
        elif self.over_quota or (why := self._refusal_beside_devices(node)) is None:
            return self.over_quota
        is_reserved = node in self.simulation.cache.reservations.idle_on
        return self._with_reservations(node, why) if is_reserved and not why.permanent else why

    def _with_reservations(self, node: str, why: Refusal) -> Refusal:
        """The refusal, saying until when room on the node is reserved, and whether that is its only cause."""
        state, reserved = self.simulation.state(node), self.simulation.reserved(node)
        if state is None or not reserved or why.shortfalls[0].reason in (Reason.QUOTA, Reason.UNDECIDED):
            return why
        rooms = [each.allocation for each in reserved]
        other = self._ranking.refusal_without(state, rooms, self.simulation.search_budget)
        other = other or self.host_refusal(state.info, rooms)
        until = reserved_until(reserved)
        return replace(other or why, reserved_until=until, is_only_reserved=other is None)

    def ever_fits(self, info: NodeInfo) -> bool:
        """Whether its devices could take the pod if they were idle and well."""
        return self._ranking.ever_fits(info, self.simulation.search_budget)

    def host_refusal(
        self, info: NodeInfo, gone: Sequence[Allocation] = (), empty: bool = False
    ) -> Refusal | None:
        """What the node lacks of CPU, memory and the like, once these pods have gone, or all."""
        # kube-scheduler knows nothing of reservations.
        if not info.allocatable or (
            self.member.passed_filters and info.name not in self.simulation.cache.reservations.idle_on
        ):
            return None
        for resource, needed in self.pod.host.requests:
            total = ONE if resource.startswith(SOLE) else info.allocatable.get(resource, 0)
            free = total if empty else total - self.simulation.requested(info.name, resource)
            free += sum(amount for pod in gone for name, amount in pod.requests if name == resource)
            if needed > free and (total or not self.simulation.cache.is_served_by_dra(resource)):
                shortfall = Shortfall(Reason.HOST, needed, max(free, 0), detail=resource.partition(",")[0])
                return Refusal((shortfall,), permanent=needed > total)
        return None

    def _refusal_beside_devices(self, node: str) -> Refusal | None:
        state = self.simulation.state(node)
        if state and (lacking := self.host_refusal(state.info)):
            return lacking
        # The memory of a whole device is known only once the node is, and so is which slices are raised.
        chips = self.pod.demand.chips
        if self.quota.limits and any(len(each.asks) > 1 or not each.asks[0].memory for each in chips):
            return self.quota.refuses(self.allocation_on(node))
        return None
