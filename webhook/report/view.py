"""The one view of allocations behind the metrics, the API and the command line."""

from msgspec import Struct

from webhook.filter.fit import idle_offered
from webhook.model.allocation import Allocation, by_device
from webhook.model.catalogue import HAMI_CORE, TEMPLATE, Chip
from webhook.model.container import DeviceShare, peak
from webhook.model.device import Device
from webhook.model.node import Load, NodeState


class _View(Struct, omit_defaults=True, gc=False, kw_only=True):
    """A part of the API's answers, which leaves out any figure that is not known."""


class DeviceView(_View, kw_only=True):
    id: str
    index: int
    chip: str
    type: str
    healthy: bool
    cordoned: bool = False
    module: int | None = None
    slots: int
    allocated_slots: int
    memory: int
    allocated_mem: int
    core_limit: int | None = None
    allocated_cores: int | None = None
    raw_core_limit: int
    raw_allocated_cores: int
    pods: list[str]


class ChipView(_View, kw_only=True):
    chip: str
    mode: str | None = None
    unhealthy_devices: int
    free_devices: int
    free_modules: int | None = None
    stranded_dies: int | None = None
    usable_devices: int  # Of the free ones, those that a new pod can get now.
    usable_modules: int | None = None
    spare_devices: int
    unavailable_devices: int  # Idle, and out of service for their own sake or their node's.
    fault: str | None = None


class ShareView(_View, kw_only=True):
    id: str
    chip: str
    type: str
    allocated_mem: int
    allocated_cores: int | None = None
    raw_allocated_cores: int


class ContainerView(_View, kw_only=True):
    namespace: str
    pod: str
    pod_uid: str
    container: str
    container_index: int
    node: str
    device_ids: list[str]
    allocated_devices: int
    allocated_mem: int
    allocated_cores: int | None = None
    devices: list[ShareView]


class NodeView(_View, kw_only=True):
    name: str
    status: str
    super_pod: str = ""
    spare: bool = False
    chips: list[ChipView]
    devices: list[DeviceView]


def core_share(chip: Chip, device: Device, shares: list[tuple[list[DeviceShare], str | None]]) -> int | None:
    """The percentage of a device's cores that pods hold, given each pod's grants on it and its mode.

    Parts are summed before they are rounded. None if the device's total is not known.
    """
    total, part = chip.vendor.share_total(device), chip.vendor.share_part
    if not total:
        return None
    parts = sum(peak([(share.kind, part(device, share, mode)) for share in own]) for own, mode in shares)
    return chip.vendor.rounded_share(parts, total)


def node_view(state: NodeState, super_pod: str) -> NodeView:
    holders: dict[tuple[str, str], list[tuple[Allocation, list[DeviceShare]]]] = {}
    for allocation in sorted(state.allocations, key=lambda allocation: allocation.label):
        for key, shares in by_device(allocation.shares).items():
            holders.setdefault(key, []).append((allocation, shares))
    devices = [
        _device_view(inventory.chip, load, state.info.soft, holders.get((name, load.device.id), []))
        for name, inventory in state.info.inventories.items()
        for load in state.loads[name]
    ]
    return NodeView(
        name=state.info.name,
        status=state.info.status,
        super_pod=super_pod,
        spare=state.info.is_spare,
        chips=[chip_view(state, name) for name in state.loads],
        devices=devices,
    )


def _device_view(
    chip: Chip, load: Load, soft: bool, holders: list[tuple[Allocation, list[DeviceShare]]]
) -> DeviceView:
    device = load.device
    percent = core_share(chip, device, [(shares, allocation.mode) for allocation, shares in holders])
    return DeviceView(
        id=device.id,
        index=device.index,
        chip=chip.name,
        type=device.type,
        healthy=device.healthy,
        cordoned=device.cordoned,
        module=device.module,
        slots=device.slots,
        allocated_slots=load.slots,
        memory=device.memory,
        allocated_mem=load.memory,
        core_limit=None if percent is None else chip.vendor.share_limit(device, soft),
        allocated_cores=percent,
        raw_core_limit=device.advertised_cores,
        raw_allocated_cores=load.cores,
        pods=[allocation.label for allocation, _ in holders],
    )


def chip_view(state: NodeState, name: str) -> ChipView:
    inventory, loads = state.info.inventories[name], state.loads[name]
    chip, blocked = inventory.chip, name in state.blocked
    idle = [] if blocked else [load.device for load in loads if load.device.healthy and not load.slots]
    modules = len(idle) - len({device.module for device in idle})
    serves = state.info.status == "Ready" and name not in state.orphaned
    in_service = [device for device in idle if serves and device.usable]
    paired = 2 * (len(in_service) - len({device.module for device in in_service}))
    whole = paired if chip.paired else len(in_service)
    offered = whole if inventory.offered is None else min(whole, idle_offered(loads, inventory.offered))
    offered -= offered % 2 * chip.paired
    usable = 0 if state.info.is_spare else offered
    return ChipView(
        chip=name,
        mode=(HAMI_CORE if state.info.soft else TEMPLATE) if chip.vendor.modes else None,
        unhealthy_devices=sum(not load.device.healthy for load in loads),
        free_devices=len(idle),
        free_modules=modules if chip.noun == "die" else None,
        stranded_dies=len(idle) - 2 * modules if chip.paired else None,
        usable_devices=usable,
        usable_modules=min(paired, usable) // 2 if chip.noun == "die" else None,
        spare_devices=offered - usable,
        unavailable_devices=sum(not load.slots for load in loads) - offered - (len(in_service) - whole),
        fault=inventory.fault or (f"a pod's {chip.keys.allocated} cannot be read" if blocked else None),
    )


def idle_devices(state: NodeState, chip: ChipView) -> dict[str, int]:
    """How many of a chip's devices no pod holds, by why. Each is counted once."""
    counts = {"usable": chip.usable_devices, "spare": chip.spare_devices}
    counts["unavailable"] = chip.unavailable_devices
    return counts | {
        "stranded": sum(not load.slots for load in state.loads[chip.chip]) - sum(counts.values())
    }


def container_views(state: NodeState) -> list[ContainerView]:
    """The containers that hold devices on a node, by namespace, pod and position."""
    devices = {
        (name, device.id): (inventory.chip, device)
        for name, inventory in state.info.inventories.items()
        for device in inventory.devices
    }
    views = []
    for allocation in sorted(
        state.allocations, key=lambda allocation: (allocation.namespace, allocation.name)
    ):
        by_container: dict[int, list[DeviceShare]] = {}
        for share in allocation.shares:
            by_container.setdefault(share.position, []).append(share)
        for position, shares in sorted(by_container.items()):
            held = [
                _share_view(same, devices.get(key), allocation.mode)
                for key, same in by_device(shares).items()
            ]
            percents = [share.allocated_cores for share in held if share.allocated_cores is not None]
            views.append(
                ContainerView(
                    namespace=allocation.namespace,
                    pod=allocation.name,
                    pod_uid=allocation.uid,
                    container=allocation.containers[position],
                    container_index=position,
                    node=allocation.node,
                    device_ids=[share.id for share in held],
                    allocated_devices=len(held),
                    allocated_mem=sum(share.allocated_mem for share in held),
                    allocated_cores=sum(percents) if len(percents) == len(held) else None,
                    devices=held,
                )
            )
    return views


def _share_view(shares: list[DeviceShare], known: tuple[Chip, Device] | None, mode: str | None) -> ShareView:
    """A container's share of one device, summed if its row names the device twice."""
    first = shares[0]
    return ShareView(
        id=first.device,
        chip=first.chip,
        type=known[1].type if known else first.chip,
        allocated_mem=sum(share.memory for share in shares),
        allocated_cores=core_share(*known, [([share], mode) for share in shares]) if known else None,
        raw_allocated_cores=sum(share.cores for share in shares),
    )
