"""The one Fit, for every vendor: can this node take this pod, and on which devices?"""

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.assign import UNDECIDED, Assigner, Assignment, SearchBudget, Undecided
from webhook.filter.checks import share_on
from webhook.filter.picking import network_share
from webhook.filter.waste import Host, waste_under
from webhook.model.allocation import Allocation, by_device, levelled, uses_of
from webhook.model.catalogue import Chip
from webhook.model.container import DeviceShare, peak
from webhook.model.demand import LEAST_WASTE, ChipDemand, Demand, PendingPod
from webhook.model.node import Load, NodeInfo, NodeState, node_state
from webhook.model.reasons import Reason, Refusal, Shortfall
from webhook.state.mix import NO_MIX, RequestMix

_NETWORK_WEIGHT = 10
# Under least-waste, fullness only breaks ties.
_USAGE_WEIGHTS = {"spread": 1, "binpack": -1, LEAST_WASTE: -1e-5}


class Placement(Struct, frozen=True, gc=False):
    node: str
    rank: float  # Lower is better.
    assignments: list[tuple[Chip, Assignment]]

    def waste(self, state: NodeState, mix: RequestMix, free: Host | None, needs: Host) -> float:
        """What the pod takes from the node's worth, which least-waste adds to the rank."""
        lost = 0.0
        for chip, assignment in self.assignments:
            uses = {use.device: use for use in uses_of(_shares(chip, assignment))}
            lost += waste_under(mix.of(chip.name)).on_node(chip, state.loads[chip.name], uses, free, needs)
        return lost

    def allocation(self, pending: PendingPod) -> Allocation:
        shares = tuple(share for chip, assignment in self.assignments for share in _shares(chip, assignment))
        return Allocation(
            pending.uid,
            pending.namespace,
            pending.name,
            self.node,
            pending.containers,
            shares,
            uses_of(shares),
            bound=False,
            mode=pending.demand.mode,
            mutex=pending.demand.mutex,
            priority=pending.priority,
            created=pending.created,
            requests=pending.host.requests,
            scopes=pending.scopes,
            gang=pending.gang,
            workload=pending.workload,
        )


def _shares(chip: Chip, assignment: Assignment) -> list[DeviceShare]:
    shares = [share_on(load.device, chip, ask) for ask, loads in assignment for load in loads]
    if chip.vendor.mixes_slices or len(assignment) == 1:
        return shares
    largest = {device: levelled(shared)[0] for (_, device), shared in by_device(shares).items()}
    return [share.as_large_as(largest[share.device]) for share in shares]


def fit(
    state: NodeState, demand: Demand, search_budget: SearchBudget | None = None, mix: RequestMix | None = None
) -> Placement | Undecided | None:
    """Where the demand goes on a node, or None if it does not fit. UNDECIDED is false, but proves nothing."""
    search_budget, undecided = search_budget or SearchBudget(), False
    rank = state.usage * _USAGE_WEIGHTS[demand.preference.node_order]
    assignments = []
    for wanted in demand.chips:
        if node_shortfall(state, wanted, demand.mode):
            return None
        name = wanted.chip.name
        assignment = Assigner(
            state.loads[name], wanted, demand, search_budget, mix.of(name) if mix else NO_MIX
        ).assign()
        if assignment is None:
            return None
        if assignment is UNDECIDED:
            undecided = True
            continue
        assignments.append((wanted.chip, assignment))
        for ask, loads in assignment:
            rank += _NETWORK_WEIGHT * (1 - network_share(loads)) if ask.count > 1 else 0
    return UNDECIDED if undecided else Placement(state.info.name, rank, assignments)


def refusal(
    state: NodeState, demand: Demand, permanent: bool = False, search_budget: SearchBudget | None = None
) -> Refusal:
    """Why `fit` gave None. It is worked out apart, because most refusals are never shown."""
    for wanted in demand.chips:
        if shortfall := node_shortfall(state, wanted, demand.mode):
            return Refusal(
                (shortfall,), wanted.chip.name, 0, len(state.loads.get(wanted.chip.name, ())), permanent
            )
    search_budget = search_budget or SearchBudget()
    assigners = [
        Assigner(state.loads[wanted.chip.name], wanted, demand, search_budget) for wanted in demand.chips
    ]
    *earlier, last = [(assigner, why) for assigner in assigners if (why := assigner.refusal())]
    why = next((why for assigner, why in earlier if assigner.assign() is None), last[1])
    return replace(why, permanent=True) if permanent else why


def could_ever_fit(info: NodeInfo, demand: Demand, search_budget: SearchBudget | None = None) -> bool:
    """Whether the node might take the pod if it were empty and well."""
    for wanted in demand.chips:
        inventory = info.inventories.get(wanted.chip.name)
        if inventory is None or inventory.fault:
            return inventory is not None
    return fit(node_state(healed(info), ()), demand, search_budget) is not None


def healed(info: NodeInfo) -> NodeInfo:
    inventories = dict(info.inventories)
    for name, inventory in inventories.items():
        devices = [
            each if each.usable else replace(each, healthy=True, usable=True) for each in inventory.devices
        ]
        inventories[name] = replace(inventory, devices=tuple(devices), offered=None)
    return replace(info, inventories=inventories, is_ready=True)


def node_shortfall(state: NodeState, wanted: ChipDemand, mode: str | None) -> Shortfall | None:
    """What rules the node out before any one device is looked at."""
    chip, inventory = wanted.chip, state.info.inventories.get(wanted.chip.name)
    if inventory and inventory.fault:
        return Shortfall(Reason.INVENTORY_UNREADABLE, detail=inventory.fault)
    present = len(inventory.devices) if inventory else 0
    for ask in wanted.asks:
        if ask.count > present:
            return Shortfall(Reason.TOO_FEW_DEVICES, ask.count, present)
    if not chip.vendor.serves(chip, wanted.asks, mode, state.info.soft):
        return Shortfall(Reason.MODE)
    if chip.name in state.blocked:
        # Tenants read this, so it does not name the pod.
        return Shortfall(
            Reason.ALLOCATION_UNREADABLE, detail=f"a pod's {chip.keys.allocated}; npugate audit names it"
        )
    if not state.info.is_ready:
        return Shortfall(Reason.NOT_READY)
    if chip.name in state.orphaned:
        return Shortfall(Reason.HELD_DEVICE_MISSING)
    if (
        inventory
        and inventory.offered is not None
        and _passes_offer(state.loads[chip.name], wanted, inventory.offered)
    ):
        return Shortfall(Reason.NOT_OFFERED)
    return None


def idle_offered(loads: list[Load], offered: int) -> int:
    """How many more devices may be in use, where kubelet offers only so many slots and does not say whose."""
    return max(
        offered // max(load.device.slots for load in loads) - sum(bool(load.slots) for load in loads), 0
    )


def _passes_offer(loads: list[Load], wanted: ChipDemand, offered: int) -> bool:
    smallest = min(load.device.memory for load in loads)
    whole = peak((ask.kind, ask.count * (not 0 < ask.memory < smallest)) for ask in wanted.asks)
    slots = peak((ask.kind, ask.count) for ask in wanted.asks) + sum(load.slots for load in loads)
    return slots > offered or whole > idle_offered(loads, offered)
