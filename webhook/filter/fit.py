"""The one Fit, for every vendor: can this node take this pod, and on which devices?"""

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.assign import UNDECIDED, Assigner, Assignment, Effort, Undecided
from webhook.filter.checks import grant_on
from webhook.filter.picking import network_share
from webhook.model.catalogue import Chip
from webhook.model.demand import Applicant, ChipDemand, Demand
from webhook.model.device import NodeInfo, NodeState, node_state
from webhook.model.holding import Grant, Holding, by_device, levelled, uses_of
from webhook.model.reasons import Reason, Refusal, Shortfall

_NETWORK_WEIGHT = 10


class Placement(Struct, frozen=True, gc=False):
    node: str
    rank: float  # Lower is better.
    assignments: list[tuple[Chip, Assignment]]

    def holding(self, applicant: Applicant) -> Holding:
        grants = tuple(grant for chip, assignment in self.assignments for grant in _grants(chip, assignment))
        return Holding(
            applicant.uid,
            applicant.namespace,
            applicant.name,
            self.node,
            applicant.containers,
            grants,
            uses_of(grants),
            bound=False,
            mode=applicant.demand.mode,
            mutex=applicant.demand.mutex,
            priority=applicant.priority,
            created=applicant.created,
            requests=applicant.host.requests,
            traits=applicant.traits,
            gang=applicant.gang,
        )


def _grants(chip: Chip, assignment: Assignment) -> list[Grant]:
    grants = [grant_on(load.device, chip, ask) for ask, loads in assignment for load in loads]
    if chip.vendor.mixes_slices or len(assignment) == 1:
        return grants
    largest = {device: levelled(shared)[0] for (_, device), shared in by_device(grants).items()}
    return [grant.as_large_as(largest[grant.device]) for grant in grants]


def fit(state: NodeState, demand: Demand, effort: Effort | None = None) -> Placement | Undecided | None:
    """None means that it does not fit. UNDECIDED is false too, but proves nothing."""
    effort, undecided = effort or Effort(), False
    rank = state.usage if demand.preference.spread_nodes else -state.usage
    assignments = []
    for wanted in demand.chips:
        if node_shortfall(state, wanted, demand.mode):
            return None
        assignment = Assigner(state.loads[wanted.chip.name], wanted, demand, effort).assign()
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
    state: NodeState, demand: Demand, permanent: bool = False, effort: Effort | None = None
) -> Refusal:
    """Why `fit` gave None. Apart from it because most refusals are never shown."""
    for wanted in demand.chips:
        if shortfall := node_shortfall(state, wanted, demand.mode):
            return Refusal(
                (shortfall,), wanted.chip.name, 0, len(state.loads.get(wanted.chip.name, ())), permanent
            )
    effort = effort or Effort()
    assigners = [Assigner(state.loads[wanted.chip.name], wanted, demand, effort) for wanted in demand.chips]
    *earlier, last = [(assigner, why) for assigner in assigners if (why := assigner.refusal())]
    why = next((why for assigner, why in earlier if assigner.assign() is None), last[1])
    return replace(why, permanent=True) if permanent else why


def could_ever_fit(info: NodeInfo, demand: Demand, effort: Effort | None = None) -> bool:
    """Whether the node might take the pod if it were empty and well."""
    for wanted in demand.chips:
        inventory = info.inventories.get(wanted.chip.name)
        if inventory is None or inventory.fault:
            return inventory is not None
    return fit(node_state(healed(info), ()), demand, effort) is not None


def healed(info: NodeInfo) -> NodeInfo:
    inventories = {
        name: replace(
            inventory,
            devices=tuple(
                [each if each.healthy else replace(each, healthy=True) for each in inventory.devices]
            ),
        )
        for name, inventory in info.inventories.items()
    }
    return replace(info, inventories=inventories)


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
            Reason.GRANT_UNREADABLE, detail=f"a pod's {chip.keys.allocated}; npugate audit names it"
        )
    return None
