"""The one view of allocations behind the metrics, the API and the command line."""

from msgspec import Struct

from webhook.model.catalogue import HAMI_CORE, TEMPLATE, Chip
from webhook.model.demand import peak
from webhook.model.device import Device, Load, NodeState
from webhook.model.holding import Grant, Holding, by_device


class _View(Struct, omit_defaults=True, gc=False, kw_only=True):
    """A figure that is not known is left out."""


class DeviceView(_View, kw_only=True):
    id: str
    index: int
    chip: str
    type: str
    healthy: bool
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
    fault: str | None = None


class GrantView(_View, kw_only=True):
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
    devices: list[GrantView]


class NodeView(_View, kw_only=True):
    name: str
    chips: list[ChipView]
    devices: list[DeviceView]


def core_share(chip: Chip, device: Device, grants: list[tuple[list[Grant], str | None]]) -> int | None:
    """The percentage of a device's cores that pods hold, given each pod's grants on it and its mode.

    Parts are summed before they are rounded. None if the device's total is not known.
    """
    total, part = chip.vendor.share_total(device), chip.vendor.share_part
    if not total:
        return None
    parts = sum(peak([(grant.kind, part(device, grant, mode)) for grant in own]) for own, mode in grants)
    return chip.vendor.rounded_share(parts, total)


def node_view(state: NodeState) -> NodeView:
    holders: dict[tuple[str, str], list[tuple[Holding, list[Grant]]]] = {}
    for holding in sorted(state.holdings, key=lambda holding: holding.label):
        for key, grants in by_device(holding.grants).items():
            holders.setdefault(key, []).append((holding, grants))
    devices = [
        _device_view(inventory.chip, load, state.info.soft, holders.get((name, load.device.id), []))
        for name, inventory in state.info.inventories.items()
        for load in state.loads[name]
    ]
    return NodeView(
        name=state.info.name, chips=[_chip_view(state, name) for name in state.loads], devices=devices
    )


def _device_view(
    chip: Chip, load: Load, soft: bool, holders: list[tuple[Holding, list[Grant]]]
) -> DeviceView:
    device = load.device
    share = core_share(chip, device, [(grants, holding.mode) for holding, grants in holders])
    return DeviceView(
        id=device.id,
        index=device.index,
        chip=chip.name,
        type=device.type,
        healthy=device.healthy,
        module=device.module,
        slots=device.slots,
        allocated_slots=load.slots,
        memory=device.memory,
        allocated_mem=load.memory,
        core_limit=None if share is None else chip.vendor.share_limit(device, soft),
        allocated_cores=share,
        raw_core_limit=device.advertised_cores,
        raw_allocated_cores=load.cores,
        pods=[holding.label for holding, _ in holders],
    )


def _chip_view(state: NodeState, name: str) -> ChipView:
    inventory, loads = state.info.inventories[name], state.loads[name]
    chip, blocked = inventory.chip, name in state.blocked
    idle = [] if blocked else [load.device for load in loads if load.device.healthy and not load.slots]
    modules = len(idle) - len({device.module for device in idle})
    return ChipView(
        chip=name,
        mode=(HAMI_CORE if state.info.soft else TEMPLATE) if chip.vendor.modes else None,
        unhealthy_devices=sum(not load.device.healthy for load in loads),
        free_devices=len(idle),
        free_modules=modules if chip.noun == "die" else None,
        stranded_dies=len(idle) - 2 * modules if chip.paired else None,
        fault=inventory.fault or (f"a pod's {chip.keys.allocated} cannot be read" if blocked else None),
    )


def container_views(state: NodeState) -> list[ContainerView]:
    """In order of namespace, pod and position. A finished init container holds nothing, and is left out."""
    devices = {
        (name, device.id): (inventory.chip, device)
        for name, inventory in state.info.inventories.items()
        for device in inventory.devices
    }
    views = []
    for holding in sorted(state.holdings, key=lambda holding: (holding.namespace, holding.name)):
        by_container: dict[int, list[Grant]] = {}
        for grant in holding.grants:
            by_container.setdefault(grant.position, []).append(grant)
        for position, grants in sorted(by_container.items()):
            held = [
                _grant_view(same, devices.get(key), holding.mode) for key, same in by_device(grants).items()
            ]
            shares = [grant.allocated_cores for grant in held if grant.allocated_cores is not None]
            views.append(
                ContainerView(
                    namespace=holding.namespace,
                    pod=holding.name,
                    pod_uid=holding.uid,
                    container=holding.containers[position],
                    container_index=position,
                    node=holding.node,
                    device_ids=[grant.id for grant in held],
                    allocated_devices=len(held),
                    allocated_mem=sum(grant.allocated_mem for grant in held),
                    allocated_cores=sum(shares) if len(shares) == len(held) else None,
                    devices=held,
                )
            )
    return views


def _grant_view(grants: list[Grant], known: tuple[Chip, Device] | None, mode: str | None) -> GrantView:
    """There is one grant, unless a row names a device twice."""
    first = grants[0]
    return GrantView(
        id=first.device,
        chip=first.chip,
        type=known[1].type if known else first.chip,
        allocated_mem=sum(grant.memory for grant in grants),
        allocated_cores=core_share(*known, [([grant], mode) for grant in grants]) if known else None,
        raw_allocated_cores=sum(grant.cores for grant in grants),
    )
