"""The chips that npugate knows, and their vendors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from webhook.model.container import Ask, Carving, DeviceShare, Kind
from webhook.model.device import Device
from webhook.model.quantity import Amount

TEMPLATE = "template"
HAMI_CORE = "hami-core"

MIB = 2**20
DEFAULT_MAX_PER_NODE = 128

Dimension = Literal["count", "memory", "cores"]


class Template(Struct, frozen=True):
    """A fixed slice of an Ascend device."""

    name: str
    memory: int
    ai_cores: int = 0
    ai_cpus: int = 0


class ChipKeys(Struct, frozen=True):
    """The annotations through which a chip's plugin and its users speak. Empty: there is none."""

    inventory: str
    to_allocate: str
    allocated: str
    use_uuid: str
    avoid_uuid: str
    runtime: str = ""
    use_type: str = ""
    avoid_type: str = ""


class Chip(Struct, frozen=True, kw_only=True, cache_hash=True):
    name: str
    vendor: "Vendor"
    keys: ChipKeys
    count_resource: str
    memory_resource: str
    core_resource: str
    memory_factor: int = 1
    memory_allocatable: int = 0
    memory_capacity: int = 0
    templates: tuple[Template, ...] = ()  # Smallest first.
    ai_cores: int = 0  # That a device has for templates. 0: they are not counted.
    ai_cpus: int = 0
    max_per_node: int = DEFAULT_MAX_PER_NODE
    runtime_class: str = ""
    overwrite_env: bool = False
    noun: str = "device"  # What people call one.
    paired: bool = False  # Two dies of a module only work together.

    def resource(self, dimension: Dimension) -> str:
        if dimension == "count":
            return self.count_resource
        return self.memory_resource if dimension == "memory" else self.core_resource

    def mebibytes(self, memory: Amount) -> int:
        """What a memory amount means. No device has 2^20 MiB, so that much was meant as bytes."""
        if memory >= MIB:
            return -(-math.ceil(memory) // MIB)
        return math.ceil(memory) * self.memory_factor

    def template_for(self, memory: int) -> Template | None:
        for template in self.templates:
            if memory <= template.memory:
                return template
        return None


class Catalogue:
    def __init__(self, chips: Iterable[Chip], soft_by_default: bool = False) -> None:
        self.chips = {chip.name: chip for chip in chips}
        self.soft_by_default = soft_by_default
        self.overwrite_env = any(chip.overwrite_env for chip in self.chips.values())
        self.runtime_keys = frozenset(chip.keys.runtime for chip in self.chips.values()) - {""}
        dimensions: tuple[Dimension, ...] = ("count", "memory", "cores")
        self.resources = {
            chip.resource(dimension): (chip, dimension)
            for chip in self.chips.values()
            for dimension in dimensions
            if chip.resource(dimension)
        }

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Catalogue)
            and self.chips == other.chips
            and self.soft_by_default == other.soft_by_default
        )

    def __hash__(self) -> int:
        return len(self.resources)


class Vendor(ABC):
    """All that differs between device plugins. The defaults suit one that books MiB and percent."""

    # Names.

    name: str
    title: str  # As HAMi's dashboards spell it.
    section: str  # Its key in HAMi's device config.
    modes: tuple[str, ...] = ()  # The ways in which it slices a device, where a pod has a choice.

    @abstractmethod
    def built_in(self) -> Catalogue: ...

    @abstractmethod
    def from_section(self, section: Any) -> Catalogue: ...

    # Formats.

    # Whether its plugin looks at the node lock again after it has erased a pod's rows.
    checks_lock_twice = False
    # Whether its plugin fails every new pod while one holds a device that is no longer listed.
    needs_held_devices = False

    def device(self, chip: Chip, listed: Device, custom: Mapping[str, Any], soft: bool) -> Device:
        """Adds the budget, module and network to what any plugin lists."""
        return listed

    def plugin_annotations(
        self, chip: Chip, shares: Sequence[DeviceShare], mode: str | None, seconds: str
    ) -> dict[str, str]:
        """What its plugin reads besides the rows."""
        return {}

    # Budgets.

    core_unit = "%"
    unstated_percent = 0  # The cores of a container that names none.
    mixes_slices = True  # Whether a pod's containers can have different slices of one device.

    def booked_as(self, kind: Kind) -> Kind:
        return kind

    def booked_cores(self, device: Device, percent: int) -> int:
        return percent

    def counted_percent(self, booked: int, asked: int) -> int:
        """The percentage of cores that a quota counts for a container's share."""
        return booked

    def given_memory(self, chip: Chip, memory: int, mode: str | None) -> int:
        return memory

    def carving(self, chip: Chip, memory: int, mode: str | None) -> Carving | None:
        """What the driver sets aside for a slice, or None where software shares the device."""
        return None

    def serves(self, chip: Chip, asks: Sequence[Ask], mode: str | None, soft: bool) -> bool:
        """Whether a node can slice in the way that a pod needs."""
        return True

    # Share.

    def share_total(self, device: Device) -> int:
        return device.memory

    def share_part(self, device: Device, share: DeviceShare, mode: str | None) -> int:
        """A container's percentage of the device, times the device's total."""
        return share.cores * device.memory if share.cores else 100 * share.memory

    def rounded_share(self, parts: int, total: int) -> int:
        return parts // total

    def share_limit(self, device: Device, soft: bool) -> int:
        return 100
