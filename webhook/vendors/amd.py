"""AMD: its one chip, and the `amd` section of HAMi's device config."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from webhook.model.catalogue import Catalogue, Chip, ChipKeys

NAME = "amd"
SECTION = "amd"


class _Section(Struct, rename="camel"):
    resource_count_name: Annotated[str, Meta(min_length=1)]
    resource_memory_name: str = ""
    resource_core_name: str = ""


def built_in() -> Catalogue:
    return _catalogue(_Section("amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores"))


def from_section(section: Any) -> Catalogue:
    return _catalogue(msgspec.convert(section, _Section))


def _catalogue(section: _Section) -> Catalogue:
    chip = Chip(
        name="AMD",
        vendor=NAME,
        keys=ChipKeys(
            inventory="hami.io/node-amd-register",
            to_allocate="hami.io/amd-devices-to-allocate",
            allocated="hami.io/amd-devices-allocated",
            use_uuid="amd.com/use-gpu-uuid",
            avoid_uuid="amd.com/nouse-gpu-uuid",
            use_type="amd.com/use-gputype",
            avoid_type="amd.com/nouse-gputype",
        ),
        count_resource=section.resource_count_name,
        memory_resource=section.resource_memory_name,
        core_resource=section.resource_core_name,
        compute_units=True,
    )
    return Catalogue([chip])
