"""Chooses the borrowing workloads that must go back to their queues, so that one within its share starts."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, islice

from webhook.filter.fit import fit
from webhook.filter.options import Options
from webhook.filter.placing import Candidate, Cost, place_group, victims_of
from webhook.filter.simulation import Simulation
from webhook.model.allocation import Allocation
from webhook.model.group import Group
from webhook.model.node import without
from webhook.planning.victims import VictimSearch, lacking_memory, stands_in_way
from webhook.state.cache import ClusterCache
from webhook.state.store import Name
from webhook.wire.hosts import is_extended
from webhook.wire.kueue import Amounts, Workload

# Smaller sets are tried until so many members have been placed. Past that, none is needless.
_MOST_PLACEMENTS = 2000
_MOST_NODES_TRIED = 32


def plan_reclaim(
    simulation: Simulation, group: Group, workload: Workload
) -> tuple[list[Workload], list[Candidate]]:
    """The fewest workloads to requeue, and the group's places once they have gone. Both may be empty."""
    borrowers, start = _Borrowers(simulation.cache, workload), simulation.mark()
    first_plan = place_group(simulation, group, borrowers) if borrowers.pods else []
    simulation.roll_back(start)
    if not (chosen := _keys(victims_of(first_plan))) and first_plan:
        return [], first_plan

    def places_without(victims: Sequence[Name]) -> list[Candidate]:
        for key in victims:
            for pod in borrowers.pods[key]:
                simulation.remove(pod)
        candidates = place_group(simulation, group)
        simulation.roll_back(start)
        return candidates

    for key in list(chosen):
        if places_without(fewer := [each for each in chosen if each != key]):
            chosen = fewer
    # Where the first choices used up a team's borrowing on the wrong nodes, any size is worth a look.
    sizes = range(1, len(chosen) or len(borrowers.pods) + 1)
    sets = (each for size in sizes for each in combinations(borrowers.pods, size))
    for victims in islice(sets, _MOST_PLACEMENTS // len(group.members)):
        if borrowers.may_all_go(victims) and places_without(victims):
            chosen = list(victims)
            break
    return [simulation.cache.workloads.items[key] for key in chosen], places_without(chosen) if chosen else []


def _keys(pods: Sequence[Allocation]) -> list[Name]:
    return list(dict.fromkeys((pod.namespace, pod.workload.name) for pod in pods if pod.workload))


class _Borrowers:
    """The workloads that may be requeued for one workload, by the rules of Kueue's own reclaim."""

    def __init__(self, cache: ClusterCache, workload: Workload) -> None:
        self._items = cache.workloads.items
        self.pods: dict[Name, list[Allocation]] = {}  # Of the lowest priority first, and then the newest.
        self._wanted = [key for key in workload.usage if is_extended(key[1])]
        self._borrowed: dict[str, Counter[tuple[str, str]]] = {}  # By ClusterQueue.
        own = cache.queues.cluster(_queue_of(workload))
        if own is None or not own.spec.cohort_name:
            return
        holders = [each for each in self._items.values() if each.holds_quota]
        for each in holders:
            queue = cache.queues.cluster(name := _queue_of(each))
            if queue and queue.spec.cohort_name == own.spec.cohort_name:
                if name not in self._borrowed:
                    self._borrowed[name] = Counter({key: -amount for key, amount in queue.nominal.items()})
                self._borrowed[name].update(each.usage)
        if any(self._borrowed[_queue_of(workload)][key] > 0 for key in self._wanted):
            return
        policy = own.spec.preemption.reclaim_within_cohort
        for each in sorted(holders, key=lambda each: (each.spec.priority, -(each.admitted_at or 0))):
            may_lose = policy == "Any" or (
                policy == "LowerPriority" and each.spec.priority < workload.spec.priority
            )
            if (
                may_lose
                and each.check
                and self.may_all_go([each.key])
                and (pods := cache.workloads.bound(each.key))
            ):
                self.pods[each.key] = pods

    def may_all_go(self, victims: Sequence[Name]) -> bool:
        """Whether each one's queue still borrows what that one uses when its turn comes, the largest last."""
        gone: dict[str, Counter[tuple[str, str]]] = {}
        for workload in sorted(
            map(self._items.__getitem__, victims), key=lambda each: self._size(each.usage)
        ):
            queue, usage = _queue_of(workload), workload.usage
            borrowed, freed = self._borrowed.get(queue, Counter()), gone.setdefault(queue, Counter())
            if not any(usage.get(key) and borrowed[key] > freed[key] for key in self._wanted):
                return False
            freed.update(usage)
        return True

    def cost(self, victims: Sequence[Allocation]) -> Cost:
        workloads = [self._items[key] for key in _keys(victims)]
        highest = max((each.spec.priority for each in workloads), default=0)
        return len(workloads), highest, [sum(len(pod.uses) for pod in victims)]

    def make_room(self, options: Options, gone: Sequence[Allocation]) -> Candidate | None:
        demand, found = options.pod.demand, []
        crowded = []
        for state in filter(None, map(options.simulation.state, sorted(options.nodes))):
            pool = [pod for pod in state.allocations if pod.bound and stands_in_way(pod, demand)]
            if pool := [pod for pod in pool if self.pods.keys() & _keys([pod])]:
                crowded.append((state, pool))
        crowded.sort(key=lambda each: (len(_keys(each[1])), lacking_memory(each[0], demand)))
        for state, pool in crowded:
            keys = _keys(VictimSearch(options, state, pool).fewest_of(pool) or ())
            victims = [pod for key in keys for pod in self.pods[key]]
            placement = fit(without(state, victims), demand) if keys else None
            if placement and self.may_all_go(_keys([*gone, *victims])):
                found.append(Candidate(placement.allocation(options.pod), victims))
                if len(found) == _MOST_NODES_TRIED:
                    break
        return min(found, key=lambda each: self.cost(each.victims), default=None)

    def _size(self, usage: Amounts) -> list[int]:
        return [usage.get(key, 0) for key in self._wanted]


def _queue_of(workload: Workload) -> str:
    return workload.status.admission.cluster_queue if workload.status.admission else ""
