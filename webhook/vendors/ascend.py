"""Huawei Ascend: the built-in chips, and the `vnpus` section of HAMi's device config."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from webhook.model.catalogue import (
    DEFAULT_MAX_PER_NODE,
    FULL_CORES,
    HAMI_CORE,
    TEMPLATE,
    Catalogue,
    Chip,
    ChipKeys,
    Template,
)
from webhook.model.demand import Ask
from webhook.model.device import Device
from webhook.model.holding import Grant
from webhook.model.vendor import Vendor

_MODULAR = "Ascend910C"
_DIES_PER_NODE = 16

_Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]
_Word = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,39}\Z")]


class _Template(Struct):
    name: str
    memory: _Positive


class _Entry(Struct, rename="camel"):
    common_word: _Word
    resource_name: Annotated[str, Meta(min_length=1)]
    resource_memory_name: Annotated[str, Meta(min_length=1)]
    memory_allocatable: _Positive
    memory_capacity: int = 0
    resource_core_name: str = ""
    memory_factor: int = 1
    super_pod: bool | None = None
    runtime_class_name: str = ""
    overwrite_env: bool = False
    templates: tuple[_Template, ...] = ()


class _Section(Struct, rename="camel"):
    configs: tuple[_Entry, ...]
    hami_vnpu_core: bool = False
    runtime_class_name: str = ""
    overwrite_env: bool = False


class Ascend(Vendor):
    name = "ascend"
    title = "Ascend"
    section = "vnpus"
    modes = (TEMPLATE, HAMI_CORE)
    mixes_slices = False  # The plugin gives every container on an NPU the last one's slice.

    def built_in(self) -> Catalogue:
        of_64g = {"vir05_1c_16g": 16384, "vir10_3c_32g": 32768}
        entries = (
            _entry("Ascend910A", 32768, {"vir02": 2184, "vir04": 4369, "vir08": 8738, "vir16": 17476}),
            _entry("Ascend910B2", 65536, {"vir03_1c_8g": 8192, "vir06_1c_16g": 16384, "vir12_3c_32g": 32768}),
            _entry("Ascend910B3", 65536, of_64g),
            _entry("Ascend910B4-1", 65536, of_64g),
            _entry("Ascend910B4", 32768, {"vir05_1c_8g": 8192, "vir10_3c_16g": 16384}),
            _entry("Ascend310P", 21527, {"vir01": 3072, "vir02": 6144, "vir04": 12288}, capacity=24576),
            _entry("Ascend910C", 65536, of_64g),
        )
        return _catalogue(_Section(entries))

    def from_section(self, section: Any) -> Catalogue:
        """Up to HAMi 2.8 the section is the list of chips itself."""
        if isinstance(section, list):
            return _catalogue(_Section(msgspec.convert(section, tuple[_Entry, ...], strict=False)))
        return _catalogue(msgspec.convert(section, _Section, strict=False))

    def device(self, chip: Chip, listed: Device, custom: Mapping[str, Any], soft: bool) -> Device:
        network = custom.get("NetworkID")
        # Older plugins advertise physical cores on a soft node, where cores are percentages.
        cores = max(FULL_CORES, listed.cores) if soft else listed.cores
        return replace(
            listed,
            cores=cores,
            sole_cores=min(FULL_CORES, cores) or 1,
            other_chip=listed.type != chip.name,
            module=listed.index // 2 if chip.noun == "die" else None,
            network=network if chip.name.startswith("Ascend910") and isinstance(network, int) else None,
        )

    def plugin_annotations(
        self, chip: Chip, grants: Sequence[Grant], mode: str | None, seconds: str
    ) -> dict[str, str]:
        slices = msgspec.json.encode([_slice(grant, chip, mode) for grant in grants]).decode()
        return {chip.keys.runtime: slices, "predicate-time": seconds}

    def given_memory(self, chip: Chip, memory: int, mode: str | None) -> int:
        """Outside hami-core the driver gives a template, else the whole device."""
        if mode == HAMI_CORE:
            return memory
        if template := chip.template_for(memory):
            return template.memory
        return chip.memory_allocatable if memory <= chip.memory_capacity else memory

    def serves(self, chip: Chip, asks: Sequence[Ask], mode: str | None, soft: bool) -> bool:
        if mode == TEMPLATE and soft:
            return not any(ask.memory and chip.template_for(ask.memory) for ask in asks)
        return soft or mode != HAMI_CORE

    def share_part(self, device: Device, grant: Grant, mode: str | None) -> int:
        return super().share_part(device, grant, mode) if mode == HAMI_CORE else FULL_CORES * grant.memory

    def share_limit(self, device: Device, soft: bool) -> int:
        return device.cores if soft else FULL_CORES


VENDOR = Ascend()


def _slice(grant: Grant, chip: Chip, mode: str | None) -> dict[str, Any]:
    template = None if mode == HAMI_CORE else chip.template_for(grant.memory)
    entry = {
        "UUID": grant.device,
        "temp": template and template.name,
        "memory": grant.memory,
        "core": grant.cores,
    }
    return {key: value for key, value in entry.items() if value}


def _entry(word: str, memory: int, templates: dict[str, int], capacity: int = 0) -> _Entry:
    resource = f"huawei.com/{word}"
    slices = tuple(_Template(name, size) for name, size in templates.items())
    return _Entry(
        word, resource, f"{resource}-memory", memory, capacity, f"{resource}-core", templates=slices
    )


def _catalogue(section: _Section) -> Catalogue:
    words = [entry.common_word for entry in section.configs]
    for word in words:
        if words.count(word) > 1:
            raise msgspec.ValidationError(f"commonWord {word} is listed twice; keep one entry")
    return Catalogue((_chip(entry, section) for entry in section.configs), section.hami_vnpu_core)


def _chip(entry: _Entry, section: _Section) -> Chip:
    word = entry.common_word
    paired = word == _MODULAR if entry.super_pod is None else entry.super_pod
    templates = sorted(entry.templates, key=lambda template: template.memory)
    return Chip(
        name=word,
        vendor=VENDOR,
        keys=ChipKeys(
            inventory=f"hami.io/node-register-{word}",
            to_allocate=f"hami.io/{word}-devices-to-allocate",
            allocated=f"hami.io/{word}-devices-allocated",
            use_uuid=f"hami.io/use-{word}-uuid",
            avoid_uuid=f"hami.io/no-use-{word}-uuid",
            runtime=f"huawei.com/{word}",
        ),
        count_resource=entry.resource_name,
        memory_resource=entry.resource_memory_name,
        core_resource=entry.resource_core_name,
        memory_factor=max(entry.memory_factor, 1),
        memory_allocatable=entry.memory_allocatable,
        memory_capacity=max(entry.memory_capacity, entry.memory_allocatable),
        templates=tuple(Template(template.name, template.memory) for template in templates),
        max_per_node=_DIES_PER_NODE if word == _MODULAR else DEFAULT_MAX_PER_NODE,
        runtime_class=entry.runtime_class_name or section.runtime_class_name,
        overwrite_env=entry.overwrite_env or section.overwrite_env,
        noun="die" if paired or word == _MODULAR else "device",
        paired=paired,
    )
