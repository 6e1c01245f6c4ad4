"""The largest request like one that must wait, which would start now."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from webhook.filter.options import Options
from webhook.filter.placing import place_group
from webhook.filter.simulation import Simulation
from webhook.model.container import Ask
from webhook.model.group import Group
from webhook.model.text import counted

T = TypeVar("T")

_MEMORY_STEP = 1024  # MiB


def largest_pod(options: Options) -> str:
    """In words, the most devices, or of one device the most memory, for a pod with one device container."""
    demand = options.pod.demand
    if [len(wanted.asks) for wanted in demand.chips] != [1]:
        return ""
    [wanted] = demand.chips
    [ask], chip = wanted.asks, wanted.chip

    def starts(smaller: Ask) -> bool:
        pod = replace(options.pod, demand=replace(demand, chips=(replace(wanted, asks=(smaller,)),)))
        return Options(options.simulation, replace(options.member, pod=pod)).best() is not None

    step = 2 if chip.paired else 1
    if ask.count > step:
        fewer = _largest([replace(ask, count=count) for count in range(step, ask.count, step)], starts)
        return counted(fewer.count, chip.noun) if fewer else ""
    sizes = {
        chip.vendor.given_memory(chip, size, demand.mode)
        for size in range(_MEMORY_STEP, ask.memory, _MEMORY_STEP)
    }
    slices = [
        replace(ask, memory=size, carving=chip.vendor.carving(chip, size, demand.mode))
        for size in sorted(sizes)
        if 0 < size < ask.memory
    ]
    smaller = _largest(slices, starts)
    return f"{smaller.memory} MiB" if smaller else ""


def largest_gang(simulation: Simulation, group: Group) -> str:
    """In words, the most members of a gang that has not begun, in whole blocks if it has several."""
    members = group.members

    def starts(size: int) -> bool:
        start = simulation.mark()
        candidates = place_group(simulation, replace(group, members=members[:size]))
        simulation.roll_back(start)
        return bool(candidates)

    ends = [size for size in range(1, len(members)) if members[size].block != members[size - 1].block]
    size = None if group.completes else _largest(ends or range(1, len(members)), starts)
    has_devices = size and any(each.pod.demand.chips for each in members[:size])
    return f"a gang of {size}" if has_devices else ""


def _largest(ascending: Sequence[T], starts: Callable[[T], bool]) -> T | None:
    too_large = bisect_left(ascending, True, key=lambda each: not starts(each))
    return ascending[too_large - 1] if too_large else None
