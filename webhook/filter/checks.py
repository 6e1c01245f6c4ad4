"""Whether one device can take one more container. The order of the checks decides the reason."""

from collections.abc import Sequence

from webhook.model.allocation import Use, levelled, use_of
from webhook.model.catalogue import Chip
from webhook.model.container import Ask, DeviceShare
from webhook.model.demand import ChipDemand, DeviceFilter
from webhook.model.device import Device
from webhook.model.node import Load
from webhook.model.reasons import Reason

Obstacle = tuple[Reason, int, int]  # With what was needed and what was free.

_UNHEALTHY: Obstacle = (Reason.UNHEALTHY, 0, 0)
_CORDONED: Obstacle = (Reason.CORDONED, 0, 0)
_WRONG_TYPE: Obstacle = (Reason.TYPE, 0, 0)
_WRONG_UUID: Obstacle = (Reason.UUID, 0, 0)
_UNEQUAL: Obstacle = (Reason.UNEQUAL, 0, 0)
_NO_SLOT, _EXCLUSIVE, _NO_MEMORY = Reason.SLOTS, Reason.EXCLUSIVE, Reason.MEMORY


def share_on(device: Device, chip: Chip, ask: Ask) -> DeviceShare:
    cores = chip.vendor.booked_cores(device, ask.cores)
    memory = ask.memory or device.memory
    return DeviceShare(chip.name, device.id, ask.position, ask.kind, memory, cores, ask.cores, ask.carving)


def written(device: Device, chip: Chip, ask: Ask, own: Sequence[DeviceShare]) -> list[DeviceShare]:
    """The pod's shares of a device, with this container's added to its `own`, as they are asked for."""
    return sorted([*own, share_on(device, chip, ask)], key=lambda share: share.position)


def needs(device: Device, chip: Chip, ask: Ask, own: Sequence[DeviceShare] | None) -> Use:
    """What the pod would book on a device where it already has `own`."""
    if own:
        shares = written(device, chip, ask, own)
        return use_of(shares if chip.vendor.mixes_slices else levelled(shares))
    cores = ask.cores and chip.vendor.booked_cores(device, ask.cores)
    return Use(chip.name, device.id, 1, ask.memory or device.memory, cores, ask.carving)


def obstacle(
    load: Load, demand: ChipDemand, ask: Ask, mutex: bool, own: Sequence[DeviceShare] | None
) -> Obstacle | None:
    device, chip = load.device, demand.chip
    if not device.usable:
        return _CORDONED if device.healthy else _UNHEALTHY
    if device.other_chip:
        return _WRONG_TYPE
    if demand.devices and (unwanted := _unwanted(device, demand.devices)):
        return unwanted
    use = needs(device, chip, ask, own)
    found = _lack(load, chip, ask, mutex, use)
    if not own or chip.vendor.mixes_slices:
        return found
    shares = written(device, chip, ask, own)
    if found:
        return found if _lack(load, chip, ask, mutex, use_of(shares)) else _UNEQUAL
    return _UNEQUAL if _raises_a_wide_container(shares, demand) else None


def _lack(load: Load, chip: Chip, ask: Ask, mutex: bool, use: Use) -> Obstacle | None:
    device, cores, carving = load.device, use.cores, use.carving
    if use.slots > device.slots - load.slots:
        return _NO_SLOT, use.slots, device.slots - load.slots
    if mutex and load.slots:
        return _EXCLUSIVE, 0, 0
    if not 0 < use.memory <= device.memory - load.memory:
        return _NO_MEMORY, use.memory, device.memory - load.memory
    if cores and cores > device.cores - load.cores:
        return Reason.CORES, cores, device.cores - load.cores
    if carving:
        if carving.whole and load.slots + use.slots > 1:
            return _EXCLUSIVE, 0, 0
        if 0 < chip.ai_cores < load.ai_cores + carving.ai_cores:
            return Reason.AI_CORES, carving.ai_cores, chip.ai_cores - load.ai_cores
        if 0 < chip.ai_cpus < load.ai_cpus + carving.ai_cpus:
            return Reason.AI_CPUS, carving.ai_cpus, chip.ai_cpus - load.ai_cpus
    if not load.slots:
        return None
    if not ask.cores and 0 < device.cores <= load.cores:
        return Reason.CORES_EXHAUSTED, 1, 0
    if load.exclusive or 0 < device.sole_cores <= cores:
        return _EXCLUSIVE, 0, 0
    return None


def _raises_a_wide_container(shares: list[DeviceShare], demand: ChipDemand) -> bool:
    """Whether equal slices would enlarge a container on only some of its devices, which cannot be."""
    unit = 2 if demand.chip.paired else 1
    wide = {ask.position for ask in demand.asks if ask.count > unit}
    return any(
        share.position in wide and share != raised
        for share, raised in zip(shares, levelled(shares), strict=True)
    )


def _unwanted(device: Device, wanted: DeviceFilter) -> Obstacle | None:
    product = device.type.lower()
    if wanted.use_types and not any(word in product for word in wanted.use_types):
        return _WRONG_TYPE
    if any(word in product for word in wanted.avoid_types):
        return _WRONG_TYPE
    if (wanted.use_ids and device.id not in wanted.use_ids) or device.id in wanted.avoid_ids:
        return _WRONG_UUID
    return None
