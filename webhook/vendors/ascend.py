"""Huawei Ascend: the built-in chips, and the `vnpus` section of HAMi's device config."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from webhook.model.catalogue import (
    DEFAULT_MAX_PER_NODE,
    HAMI_CORE,
    TEMPLATE,
    Catalogue,
    Chip,
    ChipKeys,
    Template,
    Vendor,
)
from webhook.model.container import Ask, Carving, DeviceShare
from webhook.model.device import FULL_CORES, Device

_MODULAR = "Ascend910C"
_DIES_PER_NODE = 16
_WHOLE = Carving(whole=True)

_Size = tuple[int, int, int]
_Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]
_Word = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,39}\Z")]


class _Template(Struct):
    name: str
    memory: _Positive
    ai_cores: int = field(default=0, name="aiCore")
    ai_cpus: int = field(default=0, name="aiCPU")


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
    ai_cores: int = field(default=0, name="aiCore")
    ai_cpus: int = field(default=0, name="aiCPU")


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
        # A device, and each template, as MiB, AI cores and AI CPUs.
        of_a = {"vir02": (2184, 2, 0), "vir04": (4369, 4, 0), "vir08": (8738, 8, 0), "vir16": (17476, 16, 0)}
        of_b2 = {"vir03_1c_8g": (8192, 3, 1), "vir06_1c_16g": (16384, 6, 1), "vir12_3c_32g": (32768, 12, 3)}
        of_64g = {"vir05_1c_16g": (16384, 5, 1), "vir10_3c_32g": (32768, 10, 3)}
        of_32g = {"vir05_1c_8g": (8192, 5, 1), "vir10_3c_16g": (16384, 10, 3)}
        of_310p = {"vir01": (3072, 1, 1), "vir02": (6144, 2, 2), "vir04": (12288, 4, 4)}
        entries = (
            _entry("Ascend910A", (32768, 30, 0), of_a),
            _entry("Ascend910B2", (65536, 24, 6), of_b2),
            _entry("Ascend910B3", (65536, 20, 7), of_64g),
            _entry("Ascend910B4-1", (65536, 20, 7), of_64g),
            _entry("Ascend910B4", (32768, 20, 7), of_32g),
            _entry("Ascend310P", (21527, 8, 7), of_310p, capacity=24576),
            _entry("Ascend910C", (65536, 20, 7), of_64g),
        )
        return _catalogue(_Section(entries))

    def from_section(self, section: Any) -> Catalogue:
        """Reads the `vnpus` section, which up to HAMi 2.8 is the list of chips itself."""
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
        self, chip: Chip, shares: Sequence[DeviceShare], mode: str | None, seconds: str
    ) -> dict[str, str]:
        slices = msgspec.json.encode([_slice(share, chip, mode) for share in shares]).decode()
        return {chip.keys.runtime: slices, "predicate-time": seconds}

    def given_memory(self, chip: Chip, memory: int, mode: str | None) -> int:
        """The memory that a request gets: outside hami-core a template's, else the whole device's."""
        if mode == HAMI_CORE:
            return memory
        if template := chip.template_for(memory):
            return template.memory
        return chip.memory_allocatable if memory <= chip.memory_capacity else memory

    def carving(self, chip: Chip, memory: int, mode: str | None) -> Carving | None:
        if mode == HAMI_CORE:
            return None
        template = chip.template_for(memory) if memory else None
        return Carving(template.ai_cores, template.ai_cpus) if template else _WHOLE

    def serves(self, chip: Chip, asks: Sequence[Ask], mode: str | None, soft: bool) -> bool:
        if mode == TEMPLATE and soft:
            return not any(ask.memory and chip.template_for(ask.memory) for ask in asks)
        return soft or mode != HAMI_CORE

    def share_part(self, device: Device, share: DeviceShare, mode: str | None) -> int:
        return super().share_part(device, share, mode) if mode == HAMI_CORE else FULL_CORES * share.memory

    def share_limit(self, device: Device, soft: bool) -> int:
        return device.cores if soft else FULL_CORES


VENDOR = Ascend()


def _slice(share: DeviceShare, chip: Chip, mode: str | None) -> dict[str, Any]:
    template = None if mode == HAMI_CORE else chip.template_for(share.memory)
    entry = {
        "UUID": share.device,
        "temp": template and template.name,
        "memory": share.memory,
        "core": share.cores,
    }
    return {key: value for key, value in entry.items() if value}


def _entry(word: str, device: _Size, templates: dict[str, _Size], capacity: int = 0) -> _Entry:
    resource, (memory, ai_cores, ai_cpus) = f"huawei.com/{word}", device
    slices = tuple(_Template(name, *size) for name, size in templates.items())
    entry = _Entry(word, resource, f"{resource}-memory", memory, capacity, f"{resource}-core")
    return replace(entry, templates=slices, ai_cores=ai_cores, ai_cpus=ai_cpus)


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
        templates=tuple(Template(each.name, each.memory, each.ai_cores, each.ai_cpus) for each in templates),
        ai_cores=entry.ai_cores,
        ai_cpus=entry.ai_cpus,
        max_per_node=_DIES_PER_NODE if word == _MODULAR else DEFAULT_MAX_PER_NODE,
        runtime_class=entry.runtime_class_name or section.runtime_class_name,
        overwrite_env=entry.overwrite_env or section.overwrite_env,
        noun="die" if paired or word == _MODULAR else "device",
        paired=paired,
    )
