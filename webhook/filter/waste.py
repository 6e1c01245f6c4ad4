"""The policy least-waste: how much less of a node the cluster's usual requests could use after a placement.

A node's worth has three parts, each in percent of a device: what a typical request could use of it now,
what would be used in the end if typical slices kept coming, and what its free CPU and memory could feed.
"""

from functools import lru_cache

from webhook.model.allocation import Use
from webhook.model.catalogue import Chip
from webhook.model.node import Load
from webhook.state.mix import WHOLE, Mix

# These were chosen on the trace of docs/benchmarks.md, where halving or doubling either changes little.
_HOST_WEIGHT = 3
_WHOLE_NODE_WEIGHT = 0.02

Host = tuple[int, int]  # CPU and memory, in thousandths.


class Waste:
    """The tables for one chip's mix."""

    def __init__(self, mix: Mix) -> None:
        pods = sum(weight for _, weight in mix.sizes)
        self._node_weight = _WHOLE_NODE_WEIGHT if pods else 1
        self._wholes = [(count, weight / pods) for (count, size), weight in mix.sizes if size == WHOLE]
        slices = [(size, weight / pods) for (_, size), weight in mix.sizes if size < WHOLE]
        self._largest_slice = max((size for size, _ in slices), default=WHOLE)
        self._worth = _worth_by_free(slices)
        pods = sum(weight for _, weight in mix.appetites)
        self._appetites = [(*appetite, _HOST_WEIGHT * weight / pods) for appetite, weight in mix.appetites]

    def on_device(self, load: Load, use: Use, idle: int, devices: int) -> float:
        """What a share takes from the worth of one of so many devices, of which so many are idle."""
        before = self._free(load)
        lost = self._worth[before] - self._worth[self._free(load, use)]
        if before == WHOLE:
            lost += self._of_idle(idle, devices) - self._of_idle(idle - 1, devices)
        return lost

    def on_node(
        self, chip: Chip, loads: list[Load], uses: dict[str, Use], free: Host | None, needs: Host
    ) -> float:
        """What a pod takes from a node's worth, in devices."""
        before = list(map(self._free, loads))
        after = [
            self._free(load, uses[load.device.id]) if load.device.id in uses else percent
            for load, percent in zip(loads, before, strict=True)
        ]
        if chip.paired:
            before, after = _by_module(loads, before), _by_module(loads, after)
        lost = self._of_devices(before) - self._of_devices(after)
        if free:
            left = max(free[0] - needs[0], 0), max(free[1] - needs[1], 0)
            lost += self._fed(sum(before), *free) - self._fed(sum(after), *left)
        return lost / WHOLE

    def _free(self, load: Load, use: Use | None = None) -> int:
        """The percentage of a device that is left of whichever budget is shortest."""
        device, slots, memory, cores = load.device, load.slots, load.memory, load.cores
        if use:
            slots, memory, cores = slots + use.slots, memory + use.memory, cores + use.cores
        if not device.usable or load.exclusive or memory >= device.memory:
            return 0
        if not slots:
            return WHOLE
        free = min(
            WHOLE * (device.memory - memory) // device.memory, (device.slots - slots) * self._largest_slice
        )
        if cores and device.cores:
            free = min(free, WHOLE * (device.cores - cores) // device.cores)
        return max(min(free, WHOLE - 1), 0)

    def _of_devices(self, free: list[int]) -> float:
        return sum(map(self._worth.__getitem__, free)) + self._of_idle(free.count(WHOLE), len(free))

    def _of_idle(self, idle: int, devices: int) -> float:
        usable = self._node_weight * idle if idle == devices else 0
        for count, weight in self._wholes:
            usable += weight * (idle - idle % count)
        return WHOLE * usable

    def _fed(self, percent: int, cpu: int, memory: int) -> float:
        fed = 0.0
        for its_cpu, its_memory, weight in self._appetites:
            most = cpu / its_cpu if cpu < percent * its_cpu else percent
            fed += weight * (memory / its_memory if memory < most * its_memory else most)
        return fed


waste_under = lru_cache(32)(Waste)


def _worth_by_free(slices: list[tuple[int, float]]) -> list[float]:
    """A device's worth to slices, by the percentage of it that is free."""
    left_over: list[float] = []
    worth = []
    for free in range(WHOLE + 1):
        fitting = [(size, weight) for size, weight in slices if size <= free]
        share = sum(weight for _, weight in fitting)
        left_over.append(
            sum(weight * left_over[free - size] for size, weight in fitting) / share if share else free
        )
        worth.append(share * free + free - (left_over[free] if free < WHOLE else 0))
    return worth


def _by_module(loads: list[Load], free: list[int]) -> list[int]:
    """Each die has only as much free as the other of its module."""
    by_index = {load.device.index: percent for load, percent in zip(loads, free, strict=True)}
    return [min(percent, by_index.get(index ^ 1, 0)) for index, percent in by_index.items()]
