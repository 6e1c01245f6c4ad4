"""Whether one device can take one more container. The order of the checks decides the reason."""

from collections.abc import Sequence

from webhook.model.catalogue import Chip
from webhook.model.demand import Ask, ChipDemand, DeviceFilter
from webhook.model.device import Device, Load
from webhook.model.holding import Grant, Use, levelled, use_of
from webhook.model.reasons import Reason

Obstacle = tuple[Reason, int, int]  # With what was needed and what was free.

_UNHEALTHY: Obstacle = (Reason.UNHEALTHY, 0, 0)
_WRONG_TYPE: Obstacle = (Reason.TYPE, 0, 0)
_WRONG_UUID: Obstacle = (Reason.UUID, 0, 0)
_UNEQUAL: Obstacle = (Reason.UNEQUAL, 0, 0)
_NO_SLOT, _EXCLUSIVE, _NO_MEMORY = Reason.SLOTS, Reason.EXCLUSIVE, Reason.MEMORY


def grant_on(device: Device, chip: Chip, ask: Ask) -> Grant:
    cores = chip.vendor.booked_cores(device, ask.cores)
    memory = ask.memory or device.memory
    return Grant(chip.name, device.id, ask.position, ask.kind, memory, cores, ask.cores, ask.carving)


def written(device: Device, chip: Chip, ask: Ask, own: Sequence[Grant]) -> list[Grant]:
    """The pod's grants on a device where it already has `own`, as its containers ask for them."""
    return sorted([*own, grant_on(device, chip, ask)], key=lambda grant: grant.position)


def needs(device: Device, chip: Chip, ask: Ask, own: Sequence[Grant] | None) -> Use:
    """What the pod would book on a device where it already has `own`."""
    if own:
        grants = written(device, chip, ask, own)
        return use_of(grants if chip.vendor.mixes_slices else levelled(grants))
    cores = ask.cores and chip.vendor.booked_cores(device, ask.cores)
    return Use(chip.name, device.id, 1, ask.memory or device.memory, cores, ask.carving)


def obstacle(
    load: Load, demand: ChipDemand, ask: Ask, mutex: bool, own: Sequence[Grant] | None
) -> Obstacle | None:
    device, chip = load.device, demand.chip
    if not device.healthy:
        return _UNHEALTHY
    if device.other_chip:
        return _WRONG_TYPE
    if demand.devices and (unwanted := _unwanted(device, demand.devices)):
        return unwanted
    use = needs(device, chip, ask, own)
    found = _lack(load, chip, ask, mutex, use)
    if not own or chip.vendor.mixes_slices:
        return found
    grants = written(device, chip, ask, own)
    if found:
        return found if _lack(load, chip, ask, mutex, use_of(grants)) else _UNEQUAL
    return _UNEQUAL if _raises_a_wide_container(grants, demand) else None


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


def _raises_a_wide_container(grants: list[Grant], demand: ChipDemand) -> bool:
    """A container has one size of slice on all its devices, so it cannot be raised on some of them."""
    unit = 2 if demand.chip.paired else 1
    wide = {ask.position for ask in demand.asks if ask.count > unit}
    return any(
        grant.position in wide and grant != raised
        for grant, raised in zip(grants, levelled(grants), strict=True)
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
