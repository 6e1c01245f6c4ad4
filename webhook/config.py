"""Reads the policy file and HAMi's device config into Settings."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from webhook.admission.rules import RULES
from webhook.admission.subject import ADOPTED_SCHEDULERS
from webhook.model.catalogue import Catalogue, Chip
from webhook.model.errors import InputError
from webhook.model.policy import NO_MODE, NamespacePolicy, NodeSelector, Policy, Settings, Trusted
from webhook.model.text import nearest, printable, quoted
from webhook.vendors import VENDORS
from webhook.wire.documents import read_config
from webhook.wire.objects import NOTHING

# Kept beside the installed files.
PLUGIN_CONFIG, SCHEDULING_SINCE = "plugin-device-config.yaml", "scheduling-since"

_CONFIG_MAP_KEY = "device-config.yaml"
_LARGEST_FILE = 4 * 2**20
_LABEL_WORD = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_DNS_NAME = "[a-z0-9][a-z0-9.-]{0,252}"
_QUALIFIED_NAME = rf"({_DNS_NAME}/)?{_LABEL_WORD}"


def load_settings(
    policy_path: str | None = None,
    device_config_path: str | None = None,
    installed: Mapping[str, str] = NOTHING,
) -> Settings:
    """Reads the settings from these files, else from the `installed` ConfigMap, else the defaults."""

    def content(path: str | None, key: str) -> bytes | None:
        if path is not None:
            return read_file(path, _LARGEST_FILE)
        return installed[key].encode() if key in installed else None

    with _reading(device_config_path or f"the installed {_CONFIG_MAP_KEY}"):
        data = content(device_config_path, _CONFIG_MAP_KEY)
        catalogue = (
            _joined([vendor.built_in() for vendor in VENDORS]) if data is None else _read_catalogue(data)
        )
    with _reading(policy_path or "the installed policy.yaml"):
        policy = _read_policy(content(policy_path, "policy.yaml") or b"")
        _check_names(policy, catalogue)
        chips = {chip.name: _bounded(chip, policy) for chip in catalogue.chips.values()}
        handled = [
            chip for chip in chips.values() if policy.vendors is None or chip.vendor.name in policy.vendors
        ]
        catalogue = Catalogue(handled, catalogue.soft_by_default)
        aliases = Catalogue(_alias(name, chips[chip], catalogue) for name, chip in policy.aliases.items())
    return Settings(catalogue, policy, aliases)


def drift(settings: Settings, plugin_config: str | None) -> str | None:
    """How the device config that the plugins read differs from the catalogue, for the vendors in both."""
    if plugin_config is None:
        return None
    try:
        ours, theirs = settings.catalogue, _read_catalogue(plugin_config.encode())
    except InputError:
        return None  # No plugin of ours can be reading it.
    shared = {chip.vendor for chip in ours.chips.values()} & {chip.vendor for chip in theirs.chips.values()}
    found = []
    for name, chip in (ours.chips | theirs.chips).items():
        if chip.vendor not in shared:
            continue
        if name not in ours.chips or name not in theirs.chips:
            found.append(f"{name} is only in {'the copy' if name in ours.chips else 'the original'}")
            continue
        mine, its = asdict(ours.chips[name]), asdict(_bounded(chip, settings.policy))
        if fields := [field.replace("_", " ") for field in mine if mine[field] != its[field]]:
            found.append(f"{name} differs in its {', '.join(fields)}")
    if ours.soft_by_default != theirs.soft_by_default and any(vendor.modes for vendor in shared):
        found.append("hamiVnpuCore differs")
    return "; ".join(found) or None


def read_file(path: str, limit: int) -> bytes:
    """Reads a file of at most `limit` bytes. The path `-` is standard input."""
    data = bytearray()
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            # In pieces, since a read reserves all that it asks for.
            while len(data) <= limit and (piece := file.read(2**20)):
                data += piece
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except MemoryError:
        data.clear()
        raise InputError("is larger than this process's memory; check the path, or split the file") from None
    if len(data) > limit:
        raise InputError(f"is larger than {limit // 2**20} MiB; check the path, or split the file")
    return bytes(data)


@contextmanager
def _reading(path: str | None) -> Iterator[None]:
    try:
        yield
    except (InputError, msgspec.ValidationError) as error:
        raise InputError(printable(f"{path}: {error}")) from None


def _read_policy(data: bytes) -> Policy:
    documents = read_config(data, keep_text=True)
    if len(documents) > 1:
        raise InputError(f"holds {len(documents)} documents; a policy is one")
    try:
        return msgspec.convert(documents[0] if documents else {}, Policy, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}{_policy_hint(str(error))}") from None


def _policy_hint(error: str) -> str:
    if unknown := re.search(r"unknown field `([^`]*)`", error):
        sections = (Policy, NamespacePolicy, NodeSelector, Trusted)
        keys = [key for section in sections for key in section.__struct_encode_fields__ if key != unknown[1]]
        return f"; the nearest key is {nearest(unknown[1], keys)}"
    if "rules[" in error:
        return "; a rule is deny, warn or off"
    return "; this release reads version 1" if "$.version" in error else ""


def _check_names(policy: Policy, catalogue: Catalogue) -> None:
    vendors = [vendor.name for vendor in VENDORS]
    modes = (*policy.modes, NO_MODE)
    _check_known("vendor", policy.vendors or (), vendors)
    _check_known("chip", [*policy.max_devices_per_node, *policy.aliases.values()], catalogue.chips)
    for scope in (NamespacePolicy(policy.default_mode, policy.rules), *policy.namespaces.values()):
        _check_known("rule", scope.rules, RULES)
        _check_known("mode", filter(None, [scope.default_mode]), modes)
    for name in policy.allocate_for:
        if name in ADOPTED_SCHEDULERS or not re.fullmatch(_DNS_NAME, name):
            why = (
                "npugate takes its pods already"
                if name in ADOPTED_SCHEDULERS
                else "no scheduler has that name"
            )
            raise InputError(
                f"allocateFor lists {quoted(name)}, but {why}; list a schedulerName such as volcano"
            )
    if not re.fullmatch(_QUALIFIED_NAME, policy.super_pod_label):
        raise InputError(f"superPodLabel is {quoted(policy.super_pod_label)}; give the key of a node label")
    for selector in policy.node_selectors:
        _check_known("vendor", selector.vendors, vendors)
        _check_known("chip", selector.chips, catalogue.chips)
        _check_known("mode", selector.modes, modes)
        for key, value in selector.labels.items():
            if not (re.fullmatch(_QUALIFIED_NAME, key) and re.fullmatch(f"({_LABEL_WORD})?", value)):
                raise InputError(
                    f"{quoted(key)}: {quoted(value)} is no label; use letters, digits, '-', '_' and '.'"
                )


def _check_known(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"there is no {what} {quoted(name)}; the nearest is {nearest(name, known)}")


def _check_resource_name(resource: str) -> None:
    if "/" not in resource or not re.fullmatch(_QUALIFIED_NAME, resource):
        raise InputError(f"{quoted(resource)} is no resource name; write one like huawei.com/Ascend910C")


def _bounded(chip: Chip, policy: Policy) -> Chip:
    return replace(chip, max_per_node=policy.max_devices_per_node.get(chip.name, chip.max_per_node))


def _alias(name: str, chip: Chip, catalogue: Catalogue) -> Chip:
    _check_resource_name(name)
    if name in catalogue.resources:
        raise InputError(f"the alias {name} is in the catalogue already; remove it from aliases")
    return replace(chip, name=name, count_resource=name, memory_resource="", core_resource="")


def _read_catalogue(data: bytes) -> Catalogue:
    sections = next(_device_configs(read_config(data)), {})
    parts = []
    for vendor in VENDORS:
        if vendor.section in sections:
            try:
                parts.append(vendor.from_section(sections[vendor.section]))
            except msgspec.ValidationError as error:
                raise InputError(f"{vendor.section}: {error}") from None
    catalogue = _joined(parts)
    if not catalogue.chips:
        wanted = " or ".join(vendor.section for vendor in VENDORS)
        raise InputError(
            f"has no chips under {wanted}; give HAMi's {_CONFIG_MAP_KEY}, or the ConfigMap with it"
        )
    return catalogue


def _device_configs(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        if not isinstance(document, dict):
            continue
        data = document.get("data")
        if isinstance(data, dict) and isinstance(data.get(_CONFIG_MAP_KEY), str):
            yield from _device_configs(read_config(data[_CONFIG_MAP_KEY].encode()))
        elif isinstance(document.get("items"), list):
            yield from _device_configs(document["items"])
        elif any(vendor.section in document for vendor in VENDORS):
            yield document


def _joined(parts: list[Catalogue]) -> Catalogue:
    chips = [chip for part in parts for chip in part.chips.values()]
    seen = set()
    for chip in chips:
        for resource in filter(None, (chip.count_resource, chip.memory_resource, chip.core_resource)):
            _check_resource_name(resource)
            if resource in seen:
                raise InputError(f"the resource {resource} is named twice; give each its own name")
            seen.add(resource)
    return Catalogue(chips, any(part.soft_by_default for part in parts))
