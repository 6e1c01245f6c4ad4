"""A node's devices, and how much of each is allocated."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from webhook.model.allocation import Allocation
from webhook.model.catalogue import Chip
from webhook.model.device import Device
from webhook.model.host import CORDON, HostNeeds, NodeTerm, Taint


class Inventory(Struct, frozen=True, gc=False):
    """A node's devices of one chip, in index order."""

    chip: Chip
    devices: tuple[Device, ...]
    fault: str | None = None  # Why the annotation cannot be read.
    source: int = 0  # A hash of what it was read from, to spare reading that again.
    build: int = 0  # A hash that inventories share if they differ only in ids and health.
    offered: int | None = None  # The slots that kubelet offers, if fewer than the healthy devices have.


class NodeInfo(Struct, frozen=True, gc=False):
    name: str
    inventories: Mapping[str, Inventory]
    labels: Mapping[str, str]
    soft: bool = False
    states_mode: bool = False  # Whether its plugin says if it is soft.
    taints: tuple[Taint, ...] = ()
    allocatable: Mapping[str, int] = {}  # In thousandths.
    is_ready: bool = True
    is_spare: bool = False

    @property
    def status(self) -> str:
        return "NotReady" if not self.is_ready else "Cordoned" if CORDON in self.taints else "Ready"

    def serves(self, allocation: Allocation) -> bool:
        """Whether the node is ready, and every device of an allocation is in service."""
        usable = {
            (name, each.id)
            for name, listed in self.inventories.items()
            for each in listed.devices
            if each.usable
        }
        return self.is_ready and all((use.chip, use.device) in usable for use in allocation.uses)

    def admits(self, needs: HostNeeds) -> bool:
        """Whether kube-scheduler would consider the node for such a pod, room aside."""
        return (
            not needs.lacking_labels(self.labels)
            and needs.has_affinity_for(self.name, self.labels)
            and not needs.untolerated(self.taints)
        )

    def lists(self, allocation: Allocation) -> bool:
        """Whether every device of an allocation is still in the node's inventories."""
        listed = {(name, device.id) for name, each in self.inventories.items() for device in each.devices}
        return all((use.chip, use.device) in listed for use in allocation.uses)

    def reaches(self, volumes: Iterable[tuple[NodeTerm, ...]]) -> bool:
        """Whether the node matches one of each volume's terms."""
        return all(any(term.matches(self.name, self.labels) for term in terms) for terms in volumes)

    @property
    def is_well(self) -> bool:
        """Whether the node is ready, and a new pod may get every device that it lists."""
        return self.is_ready and all(
            not each.fault and each.offered is None and all(device.usable for device in each.devices)
            for each in self.inventories.values()
        )

    @property
    def build(self) -> tuple[int, ...]:
        """A key that nodes share if they would take the same pods when empty and well."""
        return (self.soft, *[inventory.build for inventory in self.inventories.values()])


class Load(Struct, gc=False):
    """A device with what pods have booked on it."""

    device: Device
    slots: int = 0
    memory: int = 0
    cores: int = 0
    exclusive: bool = False
    ai_cores: int = 0
    ai_cpus: int = 0


class NodeState(Struct, frozen=True, gc=False):
    info: NodeInfo
    allocations: tuple[Allocation, ...]
    loads: Mapping[str, list[Load]]  # By chip.
    blocked: frozenset[str]  # Chips with an allocation that cannot be read.
    usage: float  # HAMi's node score: 0 when empty, 30 when full.
    orphaned: frozenset[str]  # Chips whose plugin serves nobody, since a pod holds a device that has gone.


def failed_under(state: NodeState) -> list[tuple[Allocation, list[str]]]:
    """Each bound pod that holds a failed device, with the ids of those."""
    failed = {load.device.id for loads in state.loads.values() for load in loads if load.device.failed}
    return [
        (pod, ids)
        for pod in (state.allocations if failed else ())
        if pod.bound and (ids := [use.device for use in pod.uses if use.device in failed])
    ]


_NO_CHIPS: frozenset[str] = frozenset()


def node_state(info: NodeInfo, allocations: Iterable[Allocation]) -> NodeState:
    present = tuple(allocations)
    by_id = {
        name: {device.id: Load(device) for device in inventory.devices}
        for name, inventory in info.inventories.items()
    }
    blocked = orphaned = _NO_CHIPS
    for allocation in present:
        if allocation.unreadable:
            blocked |= {chip for chip, _ in allocation.unreadable}
        for use in allocation.uses:
            load = by_id[use.chip].get(use.device) if use.chip in by_id else None
            if load is None:
                listed = info.inventories.get(use.chip)
                if allocation.bound and listed and listed.chip.vendor.needs_held_devices:
                    orphaned |= {use.chip}
                continue
            load.slots += use.slots
            load.memory += use.memory
            load.cores += use.cores
            if allocation.mutex or 0 < load.device.sole_cores <= use.cores:
                load.exclusive = True
            if carving := use.carving:
                load.ai_cores += carving.ai_cores
                load.ai_cpus += carving.ai_cpus
                load.exclusive |= carving.whole
    loads = {name: list(chip_loads.values()) for name, chip_loads in by_id.items()}
    return NodeState(info, present, loads, blocked, _usage(loads), orphaned)


def without(state: NodeState, pods: Iterable[Allocation]) -> NodeState:
    gone = {pod.uid for pod in pods}
    return node_state(
        state.info, [allocation for allocation in state.allocations if allocation.uid not in gone]
    )


def _usage(loads: Mapping[str, list[Load]]) -> float:
    slots = memory = cores = all_slots = all_memory = all_cores = 0
    for chip_loads in loads.values():
        for load in chip_loads:
            device = load.device
            slots += load.slots
            memory += load.memory
            cores += load.cores
            all_slots += device.slots
            all_memory += device.memory
            all_cores += device.cores
    return 10 * (slots / (all_slots or 1) + memory / (all_memory or 1) + cores / (all_cores or 1))
