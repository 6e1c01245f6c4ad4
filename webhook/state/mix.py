"""The mix of requests that the cluster's bound pods make, for the policy least-waste."""

import math
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from webhook.model.allocation import Allocation
from webhook.model.catalogue import Catalogue

WHOLE = 100  # A device, in percent.
# A kind of request counts once so many pods make it, and while the commonest is at most so much commoner.
_FEWEST_PODS = 8
_RAREST = 16
_CPU_STEPS_A_DOUBLING = 2

Size = tuple[int, int]  # Devices, and the percentage of each.
Appetite = tuple[float, float]  # The CPU and the memory that go with one percent of a device.
Key = TypeVar("Key", Size, Appetite)


class Mix(Struct, frozen=True, cache_hash=True):
    """The commonest requests for one chip, each with its weight."""

    sizes: tuple[tuple[Size, int], ...] = ()
    appetites: tuple[tuple[Appetite, int], ...] = ()


NO_MIX = Mix()


class RequestMix:
    """It depends on nothing but the pods that are bound now, so every reader of a cluster finds the same.

    The weights are powers of two, since each change of the mix has every node ranked again.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._sizes: dict[str, Counter[Size]] = {name: Counter() for name in catalogue.chips}
        self._appetites: dict[str, Counter[Appetite]] = {name: Counter() for name in catalogue.chips}
        self._mixes: dict[str, Mix] = {}

    def of(self, chip: str) -> Mix:
        if chip not in self._mixes:
            self._mixes[chip] = Mix(_commonest(self._sizes[chip]), _commonest(self._appetites[chip]))
        return self._mixes[chip]

    def count(self, pod: Allocation | None, sign: int) -> None:
        if not (pod and pod.shares):
            return
        share = pod.shares[0]
        whole = self._catalogue.chips[share.chip].memory_allocatable
        percent = min(max(share.percent, -(-WHOLE * share.memory // whole) if whole else 0, 1), WHOLE)
        requests, total = dict(pod.requests), percent * len(pod.uses)
        cpu, memory = requests.get("cpu", 0) / total, requests.get("memory", 0) / total
        self._add(share.chip, self._sizes, (len(pod.uses), percent), sign)
        # CPU is rounded down, so that a node which just feeds its devices does not look short.
        appetite = _rounded(cpu, _CPU_STEPS_A_DOUBLING, math.floor), _rounded(memory, 1, round)
        self._add(share.chip, self._appetites, appetite, sign)

    def _add(self, chip: str, counts: dict[str, Counter[Key]], key: Key, sign: int) -> None:
        before = counts[chip].pop(key, 0)
        if before + sign:
            counts[chip][key] = before + sign
        if _weight(before) != _weight(before + sign):
            self._mixes.pop(chip, None)


def _weight(pods: int) -> int:
    return 1 << (pods.bit_length() - 1) if pods >= _FEWEST_PODS else 0


def _commonest(counts: Counter[Key]) -> tuple[tuple[Key, int], ...]:
    least = max(_weight(max(counts.values(), default=0)) // _RAREST, 1)
    return tuple(sorted((key, _weight(pods)) for key, pods in counts.items() if _weight(pods) >= least))


def _rounded(amount: float, steps_a_doubling: int, to_whole: Callable[[float], int]) -> float:
    return amount and float(2 ** (to_whole(math.log2(amount) * steps_a_doubling) / steps_a_doubling))
