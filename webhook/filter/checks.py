"""Whether one device can take one more container. The order of the checks decides the reason."""

from collections.abc import Sequence

from webhook.model.catalogue import Chip
from webhook.model.demand import Ask, ChipDemand, DeviceFilter
from webhook.model.device import Device, Load
from webhook.model.holding import Grant, use_of
from webhook.model.reasons import Reason

Obstacle = tuple[Reason, int, int]  # With what was needed and what was free.

_UNHEALTHY: Obstacle = (Reason.UNHEALTHY, 0, 0)
_WRONG_TYPE: Obstacle = (Reason.TYPE, 0, 0)
_WRONG_UUID: Obstacle = (Reason.UUID, 0, 0)
_NO_SLOT, _EXCLUSIVE, _NO_MEMORY = Reason.SLOTS, Reason.EXCLUSIVE, Reason.MEMORY


def grant_on(device: Device, chip: Chip, ask: Ask) -> Grant:
    cores = chip.vendor.booked_cores(device, ask.cores)
    return Grant(chip.name, device.id, ask.position, ask.kind, ask.memory or device.memory, cores, ask.cores)


def needs(device: Device, chip: Chip, ask: Ask, own: Sequence[Grant] | None) -> tuple[int, int, int]:
    """The slots, memory and cores that the pod would book on a device where it already has `own`."""
    if own:
        use = use_of(sorted([*own, grant_on(device, chip, ask)], key=lambda grant: grant.position))
        return use.slots, use.memory, use.cores
    return 1, ask.memory or device.memory, ask.cores and chip.vendor.booked_cores(device, ask.cores)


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
    slots, memory, cores = needs(device, chip, ask, own)
    if slots > device.slots - load.slots:
        return _NO_SLOT, slots, device.slots - load.slots
    if mutex and load.slots:
        return _EXCLUSIVE, 0, 0
    if not 0 < memory <= device.memory - load.memory:
        return _NO_MEMORY, memory, device.memory - load.memory
    if cores and cores > device.cores - load.cores:
        return Reason.CORES, cores, device.cores - load.cores
    if not load.slots:
        return None
    if not ask.cores and 0 < device.cores <= load.cores:
        return Reason.CORES_EXHAUSTED, 1, 0
    if load.exclusive or 0 < device.sole_cores <= cores:
        return _EXCLUSIVE, 0, 0
    return None


def _unwanted(device: Device, wanted: DeviceFilter) -> Obstacle | None:
    product = device.type.lower()
    if wanted.use_types and not any(word in product for word in wanted.use_types):
        return _WRONG_TYPE
    if any(word in product for word in wanted.avoid_types):
        return _WRONG_TYPE
    if (wanted.use_ids and device.id not in wanted.use_ids) or device.id in wanted.avoid_ids:
        return _WRONG_UUID
    return None
