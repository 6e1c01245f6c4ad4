"""Finds devices of one chip for all of a pod's containers: greedily, then by search."""

from collections import Counter
from collections.abc import Iterator
from enum import Enum
from typing import Final, Literal

from webhook.filter.checks import needs, obstacle, written
from webhook.filter.picking import Merit, Unit, pick, units, whole_modules
from webhook.filter.waste import waste_under
from webhook.model.allocation import use_of
from webhook.model.container import Ask, DeviceShare, peak
from webhook.model.demand import LEAST_WASTE, ChipDemand, Demand
from webhook.model.node import Load
from webhook.model.reasons import Reason, Refusal, Shortfall
from webhook.state.mix import NO_MIX, Mix

# Past any of these the answer is undecided, so one odd pod cannot stall the scheduler.
MOST_SEARCH_STEPS = 1000
MOST_STEPS_IN_ALL = 10_000
MOST_SEARCHED_CONTAINERS = 16

Assignment = list[tuple[Ask, list[Load]]]
_Own = dict[str, tuple[DeviceShare, ...]]  # The pod's shares so far, by device.


class Undecided(Enum):
    """The answer of a search that was cut short."""

    UNDECIDED = "undecided"

    def __bool__(self) -> Literal[False]:
        return False


UNDECIDED: Final = Undecided.UNDECIDED


class SearchBudget:
    """The search steps that one decision has left, over however many nodes it looks at."""

    def __init__(self, steps: int = MOST_STEPS_IN_ALL) -> None:
        self.steps_left = steps


class Assigner:
    def __init__(
        self,
        loads: list[Load],
        wanted: ChipDemand,
        demand: Demand,
        search_budget: SearchBudget,
        mix: Mix = NO_MIX,
    ) -> None:
        self._mix = mix
        self._search_budget = search_budget
        self._loads = loads
        self._wanted = wanted
        self._chip = wanted.chip
        self._mutex = demand.mutex
        self._preference = demand.preference
        self._keep_apart = False
        self._steps_left = 0

    def assign(self) -> Assignment | Undecided | None:
        asks = self._wanted.asks
        if len(asks) == 1:
            chosen = self._best(asks[0], {})
            return [(asks[0], chosen)] if chosen else None
        if not self._is_plausible():
            return None
        unequal = not self._chip.vendor.mixes_slices and len({(ask.memory, ask.cores) for ask in asks}) > 1
        for keep_apart in (True, False) if unequal else (False,):
            self._keep_apart = keep_apart
            assignment, _ = self._greedy()
            if len(assignment) == len(asks):
                return assignment
            self._steps_left = MOST_SEARCH_STEPS if len(asks) <= MOST_SEARCHED_CONTAINERS else 0
            if min(self._steps_left, self._search_budget.steps_left) > 0:
                hardest_first = sorted(
                    asks, key=lambda ask: (ask.memory > 0, -ask.memory, -ask.cores, -ask.count)
                )
                if found := self._search(hardest_first, {}):
                    return sorted(found, key=lambda entry: entry[0].position)
        return None if min(self._steps_left, self._search_budget.steps_left) > 0 else UNDECIDED

    def refusal(self) -> Refusal | None:
        """Why the greedy way leaves a container with no room, if it does."""
        self._keep_apart = False
        assignment, own = self._greedy()
        if len(assignment) == len(self._wanted.asks):
            return None
        ask = self._wanted.asks[len(assignment)]
        tally: Counter[Reason] = Counter()
        closest: dict[Reason, tuple[int, int]] = {}
        fitting = []
        for load in self._loads:
            if found := obstacle(load, self._wanted, ask, self._mutex, own.get(load.device.id)):
                reason, needed, free = found
                tally[reason] += 1
                if reason not in closest or needed - free < closest[reason][0] - closest[reason][1]:
                    closest[reason] = (needed, free)
            else:
                fitting.append(load)
        shortfalls = [
            Shortfall(reason, closest[reason][0], max(closest[reason][1], 0), devices)
            for reason, devices in sorted(tally.items(), key=lambda entry: (-entry[1], entry[0]))
        ]
        if fitting:
            usable = 2 * len(whole_modules(fitting)) if self._chip.paired else len(fitting)
            shortfalls.append(Shortfall(Reason.TOO_FEW_FIT, ask.count, usable, len(fitting)))
        return Refusal(tuple(shortfalls), self._chip.name, ask.position, len(self._loads))

    def _is_plausible(self) -> bool:
        """False if simple sums show that the containers cannot fit, which spares full nodes the search."""
        asks = self._wanted.asks
        usable: dict[str, Load] = {}
        for ask in {(ask.count, ask.memory, ask.cores): ask for ask in asks}.values():
            fitting = [load for unit in units(self._chip, self._fitting(ask, {})) for load in unit]
            if len(fitting) < ask.count:
                return False
            usable.update((load.device.id, load) for load in fitting)
        free = [load.device.memory - load.memory for load in usable.values()]
        whole = min(load.device.memory for load in usable.values())
        sized = [(ask.kind, ask.count, ask.memory or whole) for ask in asks]
        # With a size of 1 this is the total memory; with a slice's, how many of those there is room for.
        for size in {1, *(memory for _, _, memory in sized)}:
            needed = peak((kind, count * (memory // size)) for kind, count, memory in sized)
            if needed > sum(room // size for room in free):
                return False
        slots = sum(load.device.slots - load.slots for load in usable.values())
        return peak((ask.kind, ask.count) for ask in asks) <= slots

    def _greedy(self) -> tuple[Assignment, _Own]:
        """Gives each container in turn its best devices, and stops at the first that finds none."""
        assignment: Assignment = []
        own: _Own = {}
        for ask in self._wanted.asks:
            chosen = self._best(ask, own)
            if chosen is None:
                break
            assignment.append((ask, chosen))
            own = self._with(own, ask, chosen)
        return assignment, own

    def _search(self, asks: list[Ask], own: _Own) -> Assignment | None:
        ask, *later = asks
        if not later:
            last = self._best(ask, own)
            return [(ask, last)] if last else None
        alike: dict[object, list[Unit]] = {}
        for unit in units(self._chip, self._fitting(ask, own)):
            alike.setdefault(tuple(_likeness(load, own) for load in unit), []).append(unit)
        size = 2 if self._chip.paired else 1
        for choice in _choices(list(alike.values()), ask.count // size) if ask.count % size == 0 else ():
            if min(self._steps_left, self._search_budget.steps_left) <= 0:
                break
            self._steps_left -= 1
            self._search_budget.steps_left -= 1
            chosen = sorted((load for unit in choice for load in unit), key=lambda load: load.device.index)
            if rest := self._search(later, self._with(own, ask, chosen)):
                return [(ask, chosen), *rest]
        return None

    def _fitting(self, ask: Ask, own: _Own) -> list[Load]:
        wanted, mutex = self._wanted, self._mutex
        if not own:
            # Most devices of a busy node lack the memory, which is far quicker to see.
            return [
                load
                for load in self._loads
                if load.memory + (ask.memory or load.device.memory) <= load.device.memory
                and not obstacle(load, wanted, ask, mutex, None)
            ]
        fitting = [
            load for load in self._loads if not obstacle(load, wanted, ask, mutex, own.get(load.device.id))
        ]
        if not self._keep_apart:
            return fitting
        return [
            load
            for load in fitting
            if all(
                (share.memory, share.cores) == (ask.memory or load.device.memory, ask.cores)
                for share in own.get(load.device.id, ())
            )
        ]

    def _best(self, ask: Ask, own: _Own) -> list[Load] | None:
        fitting = self._fitting(ask, own)
        if len(fitting) < ask.count:
            return None
        chip, order, weights = self._chip, self._preference.device_order, self._preference.weights
        waste, idle = waste_under(self._mix), sum(not load.slots for load in fitting)

        def merit(load: Load) -> Merit:
            device = load.device
            mine = own.get(device.id)
            use = needs(device, chip, ask, mine)
            fullness = (
                weights.slot * (load.slots + use.slots) / device.slots
                + weights.memory * (load.memory + use.memory) / device.memory
                + weights.core * (load.cores + use.cores) / (device.cores or 1)
            )
            # A device that an init container has finished with costs the pod nothing more.
            new: float = not mine or use.slots > peak((share.kind, 1) for share in mine)
            if mine and not chip.vendor.mixes_slices:
                # Slices that are raised to the largest waste memory, so the least waste comes first.
                raised = use.memory - use_of(written(device, chip, ask, mine)).memory
                new = 1 + raised if raised else new
            lost = waste.on_device(load, use, idle, len(self._loads)) if LEAST_WASTE in order else 0
            keys = {LEAST_WASTE: lost, "spread": fullness, "binpack": -fullness, "numa": device.numa}
            return (new, *[keys[word] for word in order], -fullness * (LEAST_WASTE in order))

        return pick(chip, fitting, ask.count, merit, order[0] == "numa", len(self._loads))

    def _with(self, own: _Own, ask: Ask, chosen: list[Load]) -> _Own:
        grown = dict(own)
        for load in chosen:
            grown[load.device.id] = tuple(written(load.device, self._chip, ask, own.get(load.device.id, ())))
        return grown


def _likeness(load: Load, own: _Own) -> object:
    """A key that interchangeable devices share, so that the search tries only one of them."""
    device = load.device
    mine = tuple(share.position for share in own.get(device.id, ()))
    build = device.slots, device.memory, device.cores, device.core_step
    return build, load.slots, load.memory, load.cores, load.ai_cores, load.ai_cpus, mine


def _choices(classes: list[list[Unit]], count: int) -> Iterator[list[Unit]]:
    """Every way to take `count` units that differs in how many come from each class."""
    if not count:
        yield []
        return
    available = sum(map(len, classes))
    for place, members in enumerate(classes):
        if available < count:
            return
        available -= len(members)
        for taken in range(min(count, len(members)), max(count - available, 1) - 1, -1):
            for rest in _choices(classes[place + 1 :], count - taken):
                yield members[:taken] + rest
