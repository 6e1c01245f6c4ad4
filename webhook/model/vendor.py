"""All that differs between vendors' device plugins."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from webhook.model.catalogue import Carving, Catalogue, Chip
    from webhook.model.demand import Ask, Kind
    from webhook.model.device import Device
    from webhook.model.holding import Grant


class Vendor(ABC):
    """The defaults suit a HAMi plugin that books MiB and percent on single devices."""

    # Names.

    name: str
    title: str  # As HAMi's dashboards spell it.
    section: str  # Its key in HAMi's device config.
    modes: tuple[str, ...] = ()  # The ways in which it slices a device, where a pod has a choice.

    @abstractmethod
    def built_in(self) -> "Catalogue": ...

    @abstractmethod
    def from_section(self, section: Any) -> "Catalogue": ...

    # Formats.

    # Whether its plugin looks at the node lock again after it has erased a pod's rows.
    checks_lock_twice = False

    def device(self, chip: "Chip", listed: "Device", custom: Mapping[str, Any], soft: bool) -> "Device":
        """Adds the budget, module and network to what any plugin lists."""
        return listed

    def plugin_annotations(
        self, chip: "Chip", grants: Sequence["Grant"], mode: str | None, seconds: str
    ) -> dict[str, str]:
        """What its plugin reads besides the rows."""
        return {}

    # Budgets.

    core_unit = "%"
    unstated_percent = 0  # The cores of a container that names none.
    mixes_slices = True  # Whether a pod's containers can have different slices of one device.

    def booked_as(self, kind: "Kind") -> "Kind":
        return kind

    def booked_cores(self, device: "Device", percent: int) -> int:
        return percent

    def counted_percent(self, booked: int, asked: int) -> int:
        """What a quota counts for a grant."""
        return booked

    def given_memory(self, chip: "Chip", memory: int, mode: str | None) -> int:
        return memory

    def carving(self, chip: "Chip", memory: int, mode: str | None) -> "Carving | None":
        """None where software shares the device."""
        return None

    def serves(self, chip: "Chip", asks: Sequence["Ask"], mode: str | None, soft: bool) -> bool:
        """Whether a node can slice in the way that a pod needs."""
        return True

    # Share.

    def share_total(self, device: "Device") -> int:
        return device.memory

    def share_part(self, device: "Device", grant: "Grant", mode: str | None) -> int:
        """A grant's percentage of the device, times the total."""
        return grant.cores * device.memory if grant.cores else 100 * grant.memory

    def rounded_share(self, parts: int, total: int) -> int:
        return parts // total

    def share_limit(self, device: "Device", soft: bool) -> int:
        return 100
