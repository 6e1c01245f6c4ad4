"""Picks a container's devices from those that fit, by module, network and preference."""

from collections.abc import Callable
from itertools import pairwise

from webhook.model.catalogue import Chip
from webhook.model.node import Load

Merit = tuple[float, ...]  # Lower is better.
Unit = tuple[Load, ...]  # What is granted as one: a module of a paired chip, else a device.


def whole_modules(loads: list[Load]) -> list[Unit]:
    """The modules with both dies among these loads, which must be in index order."""
    return [
        (first, second)
        for first, second in pairwise(loads)
        if not first.device.index % 2 and second.device.index == first.device.index + 1
    ]


def units(chip: Chip, fitting: list[Load]) -> list[Unit]:
    return whole_modules(fitting) if chip.paired else [(load,) for load in fitting]


def pick(
    chip: Chip, fitting: list[Load], count: int, merit: Callable[[Load], Merit], by_numa: bool, present: int
) -> list[Load] | None:
    """Exactly `count` of the `present` devices, or None. Equal choices go to the lowest index."""
    if len(fitting) < count or (chip.paired and count % 2):
        return None
    if len(fitting) == count and not chip.paired:
        return fitting
    if fitting[0].device.module is not None:
        return _pick_dies(chip, fitting, count, merit, present)
    groups: dict[int | None, list[tuple[Merit, int, Load]]] = {}
    for entry in sorted([(merit(load), place, load) for place, load in enumerate(fitting)]):
        device = entry[2].device
        groups.setdefault(device.numa if by_numa and device.network is None else device.network, []).append(
            entry
        )
    roomy = [group for group in groups.values() if len(group) >= count]
    if roomy:
        # Among equals the tightest group, which keeps the others whole for larger requests.
        chosen = min(roomy, key=lambda group: ([entry[0] for entry in group[:count]], len(group)))
    else:
        chosen = [entry for group in sorted(groups.values(), key=len, reverse=True) for entry in group]
    return [load for _, _, load in sorted(chosen[:count], key=lambda entry: entry[1])]


def _pick_dies(
    chip: Chip, fitting: list[Load], count: int, merit: Callable[[Load], Merit], present: int
) -> list[Load] | None:
    modules = whole_modules(fitting)
    if chip.paired and 2 * len(modules) < count:
        return None
    if 2 * len(modules) > count:
        modules.sort(
            key=lambda module: [a + b for a, b in zip(merit(module[0]), merit(module[1]), strict=True)]
        )
        # Spreading slices stops short of a node's last idle modules, which whole-module pods need.
        if 2 * sum(map(_is_idle, modules)) <= present // 4:
            modules.sort(key=lambda module: (merit(module[0])[0], _is_idle(module)))
    chosen = [load for module in modules[: count // 2] for load in module]
    if len(chosen) < count:
        # A separated die goes where it spoils no idle module.
        taken = {load.device.id for load in chosen}
        idle = {module[0].device.module for module in modules if _is_idle(module)}
        rest = [load for load in fitting if load.device.id not in taken]
        rest.sort(key=lambda load: (merit(load)[0], load.device.module in idle, merit(load)))
        chosen += rest[: count - len(chosen)]
    return sorted(chosen, key=lambda load: load.device.index)


def _is_idle(module: Unit) -> bool:
    return not module[0].slots and not module[1].slots


def network_share(loads: list[Load]) -> float:
    """The fraction of a container's devices that are in their commonest network."""
    networks = [load.device.network for load in loads]
    if None in networks:
        return 1.0
    return max(map(networks.count, set(networks))) / len(networks)
