"""Simulated hosts, and a brute-force Fit that shares no code with the product. It judges the answers."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import combinations
from typing import NamedTuple

from tests.sandbox import manifests
from tests.sandbox.manifests import AMD, CHIPS

DIES = "Ascend910C"
SOFT, TEMPLATE = "hami-core", "template"
# The AI CPUs of a device, and of its templates by MiB. On no other chip do they run out before the memory.
AI_CPUS = {"Ascend910B2": (6, {8192: 1, 16384: 1, 32768: 3})}

Rows = tuple[tuple[int, ...], ...]  # The device indexes of each container.


class Quirk(Enum):
    """A rule of HAMi v2.10 that npugate departs from on purpose. The value says how."""

    TEMPLATE_ON_SOFT = "A template slice is kept off a soft node, which cannot serve it"
    CORE_BUDGET = "A soft device's core budget is the larger of 100 and what its node advertises"
    SHARES_EXCLUSIVE = "No pod joins one that has the mutex policy or 100 cores"
    BY_CONTAINER = "Exclusivity is between pods, so a pod's own containers count together"
    SIDECAR_AS_INIT = "A sidecar is booked beside the app containers, not as an init container"
    AMD_INIT_PEAK = "An AMD init container keeps its compute units, as the plugin does"
    TYPE_BY_PREFIX = "Chip names match exactly, so Ascend910B4 is not Ascend910B4-1"
    MIXED_SLICES = "Containers on one NPU are each given and booked the largest of their slices"
    ONLY_MEMORY = "Templates share a device's AI CPUs, and a whole device is not shared if it is oversold"
    ALWAYS_MODULES = "Separated 910C dies need not come in whole modules"


class Ask(NamedTuple):
    count: int
    memory: int = 0  # MiB; 0 is the whole device.
    cores: int = 0
    kind: str = "app"


class Shape(NamedTuple):
    """What an admitted pod asks of one chip, a container an ask."""

    chip: str
    asks: tuple[Ask, ...]
    mode: str | None = TEMPLATE
    mutex: bool = False
    avoid: frozenset[str] = frozenset()  # Device UUIDs.
    only: frozenset[str] = frozenset()

    @property
    def is_template_slice(self) -> bool:
        return self.mode == TEMPLATE and any(0 < ask.memory < CHIPS[self.chip][0] for ask in self.asks)


class Resident(NamedTuple):
    name: str
    shape: Shape
    rows: Rows


@dataclass
class Host:
    name: str
    chip: str
    devices: int
    soft: bool = False
    paired: bool = False
    unhealthy: tuple[int, ...] = ()
    network: bool = True
    devcore: int | None = None
    devmem: int | None = None
    devslots: int | None = None
    missing: tuple[int, ...] = ()  # Indexes that the inventory skips.
    residents: list[Resident] = field(default_factory=list)

    @property
    def indexes(self) -> list[int]:
        return [index for index in range(self.devices) if index not in self.missing]

    @property
    def memory(self) -> int:
        return self.devmem or CHIPS[self.chip][0]

    @property
    def slots(self) -> int:
        return self.devslots or CHIPS[self.chip][2]

    @property
    def cores(self) -> int:
        return self.devcore or (100 if self.soft else CHIPS[self.chip][1])

    @property
    def core_budget(self) -> int:
        return max(self.cores, 100) if self.soft else self.cores

    @property
    def fullness(self) -> float:
        return sum(use.memory for use in booked(self)) / (len(self.indexes) * self.memory)

    def grant(self, ask: Ask) -> tuple[int, int]:
        """The memory and cores that a container books on each of its devices."""
        cores = max(1, self.cores * (ask.cores or 100) // 100) if self.chip == AMD else ask.cores
        return ask.memory or self.memory, cores

    def uuid(self, index: int) -> str:
        return f"{self.name}-{index}"

    def without(self, names: Container[str]) -> "Host":
        return replace(self, residents=[each for each in self.residents if each.name not in names])

    def manifest(self, labels: dict[str, str] | None = None) -> dict:
        sizes = {"devmem": self.devmem, "devcore": self.devcore, "slots": self.devslots}
        state = {"soft": self.soft, "unhealthy": self.unhealthy, "network": self.network}
        return manifests.node(self.name, self.chip, self.indexes, labels=labels, **sizes, **state)


class Use(NamedTuple):
    slots: int = 0
    memory: int = 0
    cores: int = 0
    exclusive: bool = False
    pods: int = 0
    ai_cpus: int = 0


def booked(host: Host, quirks: Iterable[Quirk] = ()) -> list[Use]:
    """What the residents hold on each device."""
    uses = [Use()] * host.devices
    for _, shape, rows in host.residents:
        for index in {index for row in rows for index in row}:
            own, rest = _use(host, shape, _asks_on(index, shape, rows), quirks), uses[index]
            uses[index] = Use(
                rest.slots + own.slots,
                rest.memory + own.memory,
                rest.cores + own.cores,
                rest.exclusive or own.exclusive or shape.mutex or (host.chip != AMD and own.cores >= 100),
                rest.pods + 1,
                rest.ai_cpus + own.ai_cpus,
            )
    return uses


def place(host: Host, shape: Shape, quirks: Iterable[Quirk] = (), order: Sequence[int] = ()) -> Rows | None:
    """The first assignment that fits. None only if there is none."""
    return next(assignments(host, shape, quirks, order), None)


def assignments(
    host: Host, shape: Shape, quirks: Iterable[Quirk] = (), order: Sequence[int] = ()
) -> Iterator[Rows]:
    """Every assignment that fits, trying devices in this order, or else by index."""
    usable = _usable(host, shape, quirks, order)
    if not usable:
        return
    if shape.chip != host.chip:  # Admission wrote in the whole memory of the chip that was asked for.
        whole = CHIPS[shape.chip][0]
        shape = shape._replace(asks=tuple(ask._replace(memory=ask.memory or whole) for ask in shape.asks))
    uses = booked(host, quirks)

    def extend(rows: Rows) -> Iterator[Rows]:
        if len(rows) == len(shape.asks):
            yield rows
            return
        ask = shape.asks[len(rows)]
        fitting = [
            index
            for index in usable
            if _takes(host, uses[index], shape, [*_asks_on(index, shape, rows), ask], quirks)
        ]
        always = Quirk.ALWAYS_MODULES in quirks and host.chip == DIES and ask.count > 1
        choices = _modules(fitting, ask.count) if host.paired or always else combinations(fitting, ask.count)
        if shape.chip != host.chip and host.network and 1 < ask.count < len(fitting):
            choices = [()]  # HAMi then looks for them under the wrong name, and grants none.
        for choice in choices:
            yield from extend((*rows, choice))

    yield from extend(())


def flaws(host: Host, shape: Shape, ask: Ask, row: Sequence[int]) -> list[str]:
    """The rules that one container's devices break, whoever else is on them."""
    if not len(row) == len(set(row)) == ask.count:
        return ["wrong count"]
    broken = [] if set(row) <= set(_usable(host, shape)) else ["wrong device"]
    return broken + ["half module"] * (host.paired and not any(_modules(row, ask.count)))


def left(host: Host, use: Use) -> dict[str, int]:
    """What a device in such use has left of each budget."""
    templates = {"AI CPUs": AI_CPUS[host.chip][0] - use.ai_cpus} if host.chip in AI_CPUS else {}
    return templates | {
        "slots": host.slots - use.slots,
        "memory": host.memory - use.memory,
        "cores": host.core_budget - use.cores,
    }


def conflicts(host: Host, use: Use) -> list[str]:
    """The rules that a device's pods break together."""
    broken = [f"past its {budget}" for budget, amount in left(host, use).items() if amount < 0]
    return broken + ["exclusive but shared"] * (use.exclusive and use.pods > 1)


def is_overbooked(host: Host) -> bool:
    return any(min(left(host, use).values()) < 0 for use in booked(host))


def given(host: Host, shape: Shape, rows: Rows) -> list[Ask]:
    """What each container is due on these devices."""
    return [
        _given(host, [ask, *_asks_on(row[0], shape, rows)], ())[0] if row else ask
        for ask, row in zip(shape.asks, rows, strict=True)
    ]


def charges(host: Host, shape: Shape, rows: Rows) -> Counter[str]:
    """What a quota counts for a pod on these devices, by its key."""
    _, memory, cores = manifests.resources(shape.chip)
    unstated = 100 if shape.chip == AMD else 0
    peak: Counter[str] = Counter()
    for moment in _moments(host, given(host, shape, rows), ()):
        peak |= Counter(
            {
                f"limits.{memory}": sum(ask.count * host.grant(ask)[0] for ask in moment),
                f"limits.{cores}": sum(ask.count * (ask.cores or unstated) for ask in moment),
            }
        )
    return peak


def _usable(host: Host, shape: Shape, quirks: Iterable[Quirk] = (), order: Sequence[int] = ()) -> list[int]:
    if not _suits(host, shape, quirks):
        return []
    return [
        index
        for index in order or host.indexes
        if index not in host.unhealthy
        and host.uuid(index) not in shape.avoid
        and (not shape.only or host.uuid(index) in shape.only)
    ]


def _suits(host: Host, shape: Shape, quirks: Iterable[Quirk]) -> bool:
    if not (host.chip.startswith(shape.chip) if Quirk.TYPE_BY_PREFIX in quirks else host.chip == shape.chip):
        return False
    if shape.is_template_slice and host.soft:
        return Quirk.TEMPLATE_ON_SOFT in quirks
    return host.soft or shape.mode != SOFT


def _asks_on(index: int, shape: Shape, rows: Rows) -> list[Ask]:
    return [ask for ask, row in zip(shape.asks, rows, strict=False) if index in row]


def _modules(fitting: Sequence[int], count: int) -> Iterator[tuple[int, ...]]:
    firsts = [index for index in fitting if index % 2 == 0 and index + 1 in fitting]
    for chosen in () if count % 2 else combinations(firsts, count // 2):
        yield tuple(index for first in chosen for index in (first, first + 1))


def _moments(host: Host, asks: list[Ask], quirks: Iterable[Quirk]) -> list[list[Ask]]:
    """The sets of a pod's containers that hold a device at the same time."""
    if host.chip == AMD and Quirk.AMD_INIT_PEAK not in quirks:
        return [asks]
    passing = ("init", "sidecar") if Quirk.SIDECAR_AS_INIT in quirks else ("init",)
    staying, moments = [], []
    for ask in asks:
        if ask.kind in passing:
            moments.append([*staying, ask])
        else:
            staying.append(ask)
    return [*moments, staying]


def _given(host: Host, asks: list[Ask], quirks: Iterable[Quirk]) -> list[Ask]:
    """What containers that share a device each get."""
    if host.chip == AMD or Quirk.MIXED_SLICES in quirks:
        return asks
    memory, cores = (max(amounts) for amounts in zip(*map(host.grant, asks), strict=True))
    return [ask._replace(memory=memory, cores=cores) for ask in asks]


def _use(host: Host, shape: Shape, asks: list[Ask], quirks: Iterable[Quirk]) -> Use:
    moments = [list(map(host.grant, each)) for each in _moments(host, _given(host, asks, quirks), quirks)]
    is_carved = host.chip != AMD and shape.mode != SOFT and Quirk.ONLY_MEMORY not in quirks
    ai_cpus = AI_CPUS[host.chip][1] if is_carved and host.chip in AI_CPUS else {}
    return Use(
        max(map(len, moments)),
        max(sum(memory for memory, _ in moment) for moment in moments),
        max(sum(cores for _, cores in moment) for moment in moments),
        is_carved and any(not 0 < ask.memory < CHIPS[host.chip][0] for ask in asks),
        ai_cpus=max(sum(ai_cpus.get(memory, 0) for memory, _ in moment) for moment in moments),
    )


def _takes(host: Host, others: Use, shape: Shape, asks: list[Ask], quirks: Iterable[Quirk]) -> bool:
    """Whether a device that others use so much takes the last of these containers, beside the rest."""
    own, (_, cores) = _use(host, shape, asks, quirks), host.grant(asks[-1])
    # The plugin reads one size for a container, whatever its other devices were granted.
    for ask, raised in zip(asks, _given(host, asks, quirks), strict=True):
        if ask.count > 1 + host.paired and host.grant(ask) != host.grant(raised):
            return False
    if own.exclusive and others.slots + own.slots > 1:
        return False
    if own.ai_cpus > left(host, others).get("AI CPUs", 0):
        return False
    budget = host.core_budget
    if Quirk.CORE_BUDGET in quirks:
        budget = 100 if shape.mode == SOFT else host.cores
    if others.slots + own.slots > host.slots or others.memory + own.memory > host.memory:
        return False
    if others.exclusive and Quirk.SHARES_EXCLUSIVE not in quirks:
        return False
    rivals, claimed = others, own.cores
    if Quirk.BY_CONTAINER in quirks:
        moments = _moments(host, asks, quirks)
        earlier = (moments[-1] if len(moments) == len(_moments(host, asks[:-1], quirks)) else moments[-2])[
            :-1
        ]
        rivals = Use(others.slots + len(earlier), 0, others.cores + sum(ask.cores for ask in earlier))
        claimed = cores
    if rivals.slots and (shape.mutex or (host.chip != AMD and claimed >= 100)):
        return False
    return others.cores + own.cores <= budget and bool(cores or rivals.cores < budget)
