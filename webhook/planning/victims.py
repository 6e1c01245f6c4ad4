"""The cheapest pods to end on one node so that another fits."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from msgspec import Struct

from webhook.filter.fit import fit
from webhook.filter.options import Options
from webhook.filter.placing import Cost
from webhook.model.allocation import Allocation
from webhook.model.container import peak
from webhook.model.demand import Demand
from webhook.model.node import NodeState, without

# Every set of up to eight pods. Past this a greedy answer stands: sufficient and with none to spare.
MOST_SETS_TRIED = 256
_MOST_SETS_SKIPPED = 512

Victims = Sequence[Allocation]


class Budget(Struct, frozen=True):
    """At most `allowed` of these pods, by UID, may be evicted."""

    pods: frozenset[str]
    allowed: int


def cost(victims: Victims) -> Cost:
    highest = max((victim.priority for victim in victims), default=float("-inf"))
    return highest, len(victims), sorted((-victim.created for victim in victims), reverse=True)


def within(victims: Victims, budgets: Sequence[Budget]) -> bool:
    return all(sum(victim.uid in budget.pods for victim in victims) <= budget.allowed for budget in budgets)


def stands_in_way(allocation: Allocation, demand: Demand) -> bool:
    for wanted in demand.chips:
        for use in allocation.uses:
            if use.chip == wanted.chip.name:
                return True
        if allocation.unreadable and any(chip == wanted.chip.name for chip, _ in allocation.unreadable):
            return True
    return False


class VictimSearch:
    def __init__(
        self,
        options: Options,
        state: NodeState,
        candidates: Victims,
        budgets: Sequence[Budget] = (),
        gone: Victims = (),
    ) -> None:
        """Sets a search among the candidates up. The pods that are `gone` go in any case."""
        self.state = state = without(state, gone) if gone else state
        self.fits_tried = 0
        self._options = options
        self._demand = demand = options.pod.demand
        self._budgets = budgets
        self._gone = gone
        self._candidates = sorted(candidates, key=lambda pod: (-pod.created, pod.uid))
        self._memory = {pod.uid: sum([use.memory for use in pod.uses]) for pod in candidates}
        self._lacking = lacking_memory(state, demand)

    def least_cost(self) -> Cost | None:
        """A cost that no set is below, going by memory alone, or None if no set can be enough."""
        for pool in self._pools():
            if (count := self._fewest(pool)) is not None:
                return max(pod.priority for pod in pool), count, cost(pool[:count])[2]
        return None

    def cheapest(self, to_beat: Cost | None = None) -> Victims | None:
        """The set of lowest priority, and then the fewest pods, after whose ending the pod fits."""
        for pool in self._pools():
            if to_beat and max(pod.priority for pod in pool) > to_beat[0]:
                break
            if found := self.fewest_of(pool):
                return found
        return None

    def fewest_of(self, pool: Victims) -> Victims | None:
        """The fewest and then youngest pods of the pool that make room, whatever their priorities."""
        pool = sorted(pool, key=lambda pod: (-pod.created, pod.uid))
        least = self._fewest(pool)
        if least is None or not self.suffices(pool):
            return None
        tried = skipped = 0
        for count in range(least, len(pool) + 1):
            for victims in _youngest_first(pool, count):
                if sum([self._memory[pod.uid] for pod in victims]) < self._lacking or not within(
                    victims, self._budgets
                ):
                    skipped += 1
                elif self.suffices(victims):
                    return victims
                else:
                    tried += 1
                if tried >= MOST_SETS_TRIED or skipped >= _MOST_SETS_SKIPPED:
                    return self._greedy(pool)
        return None

    def suffices(self, victims: Victims) -> bool:
        self.fits_tried += 1
        if not self._frees_memory(victims) or self._options.host_refusal(
            self.state.info, (*self._gone, *victims)
        ):
            return False
        return bool(fit(without(self.state, victims), self._demand, self._options.simulation.search_budget))

    def spare(self, victims: Victims) -> Victims:
        """Takes out, in the order given, each pod that need not go."""
        needed = list(victims)
        for pod in victims:
            fewer = [other for other in needed if other is not pod]
            if self.suffices(fewer):
                needed = fewer
        return needed

    def _frees_memory(self, victims: Victims) -> bool:
        """Whether the victims free memory on enough devices, which is far quicker to see than Fit."""
        freed: dict[str, int] = {}
        for pod in victims:
            for use in pod.uses:
                freed[use.device] = freed.get(use.device, 0) + use.memory
        for wanted in self._demand.chips:
            loads = self.state.loads.get(wanted.chip.name, ())
            for ask in wanted.asks:
                roomy = 0
                for load in loads:
                    free = load.device.memory - load.memory + freed.get(load.device.id, 0)
                    roomy += free >= (ask.memory or load.device.memory)
                if roomy < ask.count:
                    return False
        return True

    def _pools(self) -> Iterator[Victims]:
        """The candidates up to each priority in turn, youngest first."""
        for level in sorted({pod.priority for pod in self._candidates}):
            yield [pod for pod in self._candidates if pod.priority <= level]

    def _fewest(self, pool: Victims) -> int | None:
        largest_first = sorted([self._memory[pod.uid] for pod in pool], reverse=True)
        return next(
            (count for count, freed in enumerate(accumulate(largest_first), 1) if freed >= self._lacking),
            None,
        )

    def _greedy(self, pool: Victims) -> Victims | None:
        """Clears the least crowded devices or modules first, until there is room."""
        unit_of = {
            (name, load.device.id): load.device.module
            if self.state.info.inventories[name].chip.paired
            else place
            for name, loads in self.state.loads.items()
            for place, load in enumerate(loads)
        }
        evictable = {pod.uid for pod in pool}
        crowds: dict[object, dict[str, Allocation]] = {}
        for pod in (*pool, *self.state.allocations):
            for use in pod.uses:
                crowds.setdefault((use.chip, unit_of.get((use.chip, use.device))), {})[pod.uid] = pod
        chosen: dict[str, Allocation] = {}
        for crowd in [
            *sorted(crowds.values(), key=lambda crowd: (not evictable >= crowd.keys(), len(crowd))),
            None,
        ]:
            for pod in crowd.values() if crowd else pool:
                if (
                    pod.uid in evictable
                    and pod.uid not in chosen
                    and within([*chosen.values(), pod], self._budgets)
                ):
                    chosen[pod.uid] = pod
            if self.suffices(list(chosen.values())):
                return self.spare(
                    sorted(chosen.values(), key=lambda pod: (self._memory[pod.uid], pod.created))
                )
        return None


def lacking_memory(state: NodeState, demand: Demand) -> int:
    lacking = 0
    for wanted in demand.chips:
        loads = state.loads.get(wanted.chip.name) or []
        whole = min([load.device.memory for load in loads], default=0)
        needed = peak([(ask.kind, ask.count * (ask.memory or whole)) for ask in wanted.asks])
        free = sum([max(load.device.memory - load.memory, 0) for load in loads if load.device.usable])
        lacking += max(needed - free, 0)
    return lacking


def _youngest_first(pool: Victims, count: int) -> Iterator[list[Allocation]]:
    """Every set of that size, ordered by its oldest pod, then its next oldest, and so on."""
    if not count:
        yield []
        return
    for oldest in range(count - 1, len(pool)):
        for younger in _youngest_first(pool[:oldest], count - 1):
            yield [*younger, pool[oldest]]
