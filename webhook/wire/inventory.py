"""Node objects to the model: the device plugins' inventories."""

import re
import sys
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from webhook.model.catalogue import DEFAULT_MAX_PER_NODE, Catalogue, Chip
from webhook.model.device import Device
from webhook.model.errors import InputError
from webhook.model.host import NOT_READY, ONE, UNREACHABLE
from webhook.model.node import Inventory, NodeInfo
from webhook.model.policy import SOFT_NODE
from webhook.model.text import quoted
from webhook.wire import keys
from webhook.wire.hosts import read_allocatable, read_taints, thousandths
from webhook.wire.keys import WHOLE_MODULES
from webhook.wire.limits import decode_json
from webhook.wire.objects import NOTHING, Node
from webhook.wire.preferences import comma_list

_Natural = Annotated[int, Meta(ge=0, le=2**31 - 1)]
_MOST_DEVICES = 512
_BUILD = attrgetter("index", "type", "slots", "memory", "cores", "core_step")
# An id goes into rows as it is, so it cannot hold their separators.
_DEVICE_ID = re.compile(r"[^,:;]+")


class _Entry(Struct, gc=False):
    """One device as a plugin lists it. Zero values are left out, so no `health` means unhealthy."""

    id: str
    index: _Natural = 0
    count: _Natural = 0
    devmem: _Natural = 0
    devcore: _Natural = 0
    type: str = ""
    numa: int = 0
    health: bool = False
    custominfo: dict[str, Any] | None = None


_ENTRIES = msgspec.json.Decoder(Annotated[list[_Entry], Meta(max_length=_MOST_DEVICES)] | None)


def read_node(node: Node, catalogue: Catalogue, known: NodeInfo | None = None) -> NodeInfo:
    annotations = node.annotations
    soft = annotations[SOFT_NODE] == "true" if SOFT_NODE in annotations else catalogue.soft_by_default
    allocatable = (node.status and node.status.allocatable) or NOTHING
    inventories, cordon = {}, annotations.get(keys.DEVICE_CORDON, "")
    for chip in catalogue.chips.values():
        text = annotations.get(chip.keys.inventory)
        if text is None:
            continue
        # A dead plugin leaves its annotation behind, but kubelet stops offering its devices.
        slots = (
            thousandths(allocatable[chip.count_resource]) // ONE
            if chip.count_resource in allocatable
            else None
        )
        source = hash((text, soft, str(slots), cordon))
        earlier = known.inventories.get(chip.name) if known else None
        if earlier and earlier.source == source:
            inventories[chip.name] = earlier
            continue
        try:
            devices, fault = _cordoned(read_devices(text, chip, soft, slots != 0), cordon), None
        except InputError as error:
            devices, fault = (), f"{chip.keys.inventory}: {error}"
        build = hash((chip.name, fault, *map(_BUILD, devices)))
        is_short = slots is not None and slots < sum(device.slots for device in devices if device.healthy)
        inventories[chip.name] = Inventory(chip, devices, fault, source, build, slots if is_short else None)
    labels = {sys.intern(key): sys.intern(value) for key, value in node.labels.items()}
    taints = read_taints(node)
    return NodeInfo(
        sys.intern(node.name),
        inventories,
        labels,
        soft,
        SOFT_NODE in annotations,
        taints,
        read_allocatable(node),
        NOT_READY not in taints and UNREACHABLE not in taints,
        labels.get(keys.SPARE) == "true",
    )


def _cordoned(devices: tuple[Device, ...], cordon: str) -> tuple[Device, ...]:
    """Marks the devices that the annotation lists, and the other dies of their modules."""
    ids = set(comma_list(cordon))
    modules = {device.module for device in devices if device.id in ids} - {None}
    return tuple(
        replace(each, cordoned=True, usable=False) if each.id in ids or each.module in modules else each
        for each in devices
    )


def has_doubtful_pairs(node: NodeInfo, inventory: Inventory) -> bool:
    """Whether dies may be left out of the list, which the plugin numbers afresh, so that pairs shift."""
    chip, dies = inventory.chip, len(inventory.devices)
    is_partial = 0 < dies < chip.max_per_node != DEFAULT_MAX_PER_NODE
    return chip.paired and bool(dies % 2 or (is_partial and node.labels.get(WHOLE_MODULES) != "true"))


def read_devices(text: str, chip: Chip, soft: bool, offered: bool = True) -> tuple[Device, ...]:
    entries = decode_json(text.encode(errors="replace"), _ENTRIES, "a list of devices")
    if not entries:
        return ()
    for entry in entries:
        if not _DEVICE_ID.fullmatch(entry.id):
            raise InputError(f"the device id {quoted(entry.id)} is empty or holds one of , : ;")
    if len({entry.id for entry in entries}) < len(entries):
        raise InputError("two devices have the same id")
    entries.sort(key=lambda entry: entry.index)
    devices = tuple(
        [
            chip.vendor.device(chip, _device(entry, offered), entry.custominfo or NOTHING, soft)
            for entry in entries
        ]
    )
    if devices[0].module is not None and len({entry.index for entry in entries}) < len(entries):
        raise InputError("two dies have the same index")
    return devices


def _device(entry: _Entry, offered: bool) -> Device:
    return Device(
        id=sys.intern(entry.id),
        index=entry.index,
        type=sys.intern(entry.type),
        slots=entry.count,
        memory=entry.devmem,
        cores=entry.devcore,
        advertised_cores=entry.devcore,
        healthy=entry.health and offered,
        usable=entry.health and offered,
        failed=not entry.health,
        numa=entry.numa,
    )
