"""The chips that npugate knows, and what differs between them."""

import math
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from webhook.model.quantity import Amount
from webhook.model.vendor import Vendor

TEMPLATE = "template"
HAMI_CORE = "hami-core"

MIB = 2**20
FULL_CORES = 100
DEFAULT_MAX_PER_NODE = 128

Dimension = Literal["count", "memory", "cores"]


class Template(Struct, frozen=True):
    """A fixed slice of an Ascend device."""

    name: str
    memory: int
    ai_cores: int = 0
    ai_cpus: int = 0


class Carving(Struct, frozen=True, gc=False):
    """What the driver itself sets aside for a container, however much memory the node oversells."""

    ai_cores: int = 0
    ai_cpus: int = 0
    whole: bool = False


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
    vendor: Vendor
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
