"""AMD: one chip, whose cores are asked for in percent and booked in compute units."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from webhook.model.catalogue import Catalogue, Chip, ChipKeys, Vendor
from webhook.model.container import DeviceShare, Kind
from webhook.model.device import FULL_CORES, Device

_KEYS = ChipKeys(
    inventory="hami.io/node-amd-register",
    to_allocate="hami.io/amd-devices-to-allocate",
    allocated="hami.io/amd-devices-allocated",
    use_uuid="amd.com/use-gpu-uuid",
    avoid_uuid="amd.com/nouse-gpu-uuid",
    use_type="amd.com/use-gputype",
    avoid_type="amd.com/nouse-gputype",
)


class _Section(Struct, rename="camel"):
    resource_count_name: Annotated[str, Meta(min_length=1)]
    resource_memory_name: str = ""
    resource_core_name: str = ""


class Amd(Vendor):
    name = section = "amd"
    title = "AMD"
    checks_lock_twice = needs_held_devices = True
    core_unit = " compute units"
    unstated_percent = FULL_CORES

    def built_in(self) -> Catalogue:
        return self._catalogue(_Section("amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores"))

    def from_section(self, section: Any) -> Catalogue:
        return self._catalogue(msgspec.convert(section, _Section))

    def _catalogue(self, section: _Section) -> Catalogue:
        chip = Chip(
            name="AMD",
            vendor=self,
            keys=_KEYS,
            count_resource=section.resource_count_name,
            memory_resource=section.resource_memory_name,
            core_resource=section.resource_core_name,
        )
        return Catalogue([chip])

    def device(self, chip: Chip, listed: Device, custom: Mapping[str, Any], soft: bool) -> Device:
        step = custom.get("cuPerWGP")
        return replace(listed, core_step=step if isinstance(step, int) and step > 1 else 1, sole_cores=0)

    def booked_as(self, kind: Kind) -> Kind:
        """Counts every container as an app's, since the plugin keeps compute units until the pod ends."""
        return "app"

    def booked_cores(self, device: Device, percent: int) -> int:
        units = max(1, device.cores * percent // FULL_CORES)
        return min(-(-units // device.core_step) * device.core_step, max(units, device.cores))

    def counted_percent(self, booked: int, asked: int) -> int:
        return asked

    def share_total(self, device: Device) -> int:
        return device.cores

    def share_part(self, device: Device, share: DeviceShare, mode: str | None) -> int:
        return FULL_CORES * share.cores

    def rounded_share(self, parts: int, total: int) -> int:
        return -(-parts // total)


VENDOR = Amd()
