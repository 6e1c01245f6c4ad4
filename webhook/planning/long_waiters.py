"""Chooses room for the pods that have waited longest, so that smaller ones cannot pass them for ever."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from webhook.filter.fit import fit
from webhook.filter.options import Options
from webhook.filter.placing import Candidate, Cost, place_group, victims_of
from webhook.filter.quota import exceeds_share
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.model.demand import PendingPod
from webhook.model.group import Group
from webhook.model.node import NodeState, without
from webhook.model.reservation import Purpose
from webhook.planning.victims import Victims, VictimSearch, lacking_memory, stands_in_way

MOST_WAITERS = 4
_NODES_A_WAITER = 16  # With room reserved for more waiters than that, idle devices make everyone wait longer.
_MOST_NEW_TRIES = 8  # In one review.
_MOST_NODES_TRIED = 32
_BACKOFF_SECONDS = 10
# Room that is free and is not taken stands for something that only kube-scheduler can see.
_IDLE_SECONDS = 60
_OPEN_SECONDS = 60


class Waiter(Struct):
    """A pod or gang that has waited long, and the room that is chosen for it."""

    group: Group
    candidates: list[Candidate]
    until: float
    version: int = -1  # Of the cache, when the room was last found right.

    @property
    def nodes(self) -> set[str]:
        return {each.allocation.node for each in self.candidates}


Change = tuple[Literal["began", "moved", "given up", "ended"], Waiter]


class LongWaiters:
    def __init__(self, rankings: Rankings, group_of: Callable[[PendingPod], Group | None]) -> None:
        """`group_of` gives a pending pod's group, with every node that it could go to if that were empty."""
        self.queued: dict[
            str, Group
        ] = {}  # The queued workloads that ask for room, by their first pod's UID.
        self.chosen: dict[str, Waiter] = {}  # By the gang's key, or the lone pod's UID.
        self._rankings, self._cache = rankings, rankings.cache
        self._group_of = group_of
        self._backoffs: dict[str, float] = {}
        # By waiter, the nodes that did not clear, and until when it avoids them.
        self._avoided: dict[str, tuple[frozenset[str], float]] = {}
        # Nodes where room was just given up, and until when no other may be reserved. Otherwise two
        # waiters would hand the idle devices back and forth for ever.
        self._open: dict[str, float] = {}

    def review(self, now: float) -> Iterator[Change]:
        """Yields each change of room. The caller must make it in the cache before it takes the next."""
        self._backoffs = {key: until for key, until in self._backoffs.items() if until > now}
        self._avoided = {key: entry for key, entry in self._avoided.items() if entry[1] > now}
        self._open = {node: until for node, until in self._open.items() if until > now}
        tries, served, spent = 0, list[str](), set[str]()
        for key, pod in self._longest_waiting(now):
            is_new = key not in self.chosen
            if (is_new and tries == _MOST_NEW_TRIES) or key in self._backoffs:
                continue
            if spent and spent & self._chips_wanted(key, pod):
                continue
            tries += is_new
            # Set first, so that a pod whose review fails does not hold up those behind it.
            self._backoffs[key] = now + _BACKOFF_SECONDS
            yield from self._review_one(key, pod, now)
            if key not in self._backoffs and key in self.chosen:
                served.append(key)
                spent = self._chips_with_enough(served)
            if len(served) == MOST_WAITERS:
                break
        for key in self.chosen.keys() - served:
            yield "ended", self.chosen.pop(key)

    def _chips_wanted(self, key: str, pod: PendingPod) -> set[str]:
        gang = self._cache.gangs.get(key)
        pods = gang.waiting if gang else self.queued[pod.uid].present if pod.uid in self.queued else [pod]
        return {wanted.chip.name for each in pods for wanted in each.demand.chips}

    def _chips_with_enough(self, served: list[str]) -> set[str]:
        waiters = Counter(
            chip
            for key in served
            for chip in {use.chip for each in self.chosen[key].candidates for use in each.allocation.uses}
        )
        nodes = Counter(chip for node in self._cache.nodes.values() for chip in node.inventories)
        return {chip for chip, count in waiters.items() if count * _NODES_A_WAITER >= nodes[chip]}

    def _longest_waiting(self, now: float) -> Iterator[tuple[str, PendingPod]]:
        settings, seen = self._cache.settings, set()
        cutoff = now - settings.reserve_after if settings.reserve_after else 0
        due = [pod for pod in self._cache.waiting.values() if 0 < pod.created <= cutoff]
        due += [group.members[0].pod for group in self.queued.values()]
        for pod in sorted(due, key=lambda pod: (-pod.priority, pod.created, pod.name)):
            key = pod.gang.key if pod.gang else pod.uid
            if key not in seen and pod.scheduler == settings.scheduler_name and not pod.host.is_gated:
                seen.add(key)
                # A member past its gang's size has no group until the first ones are bound.
                gang = self._cache.gangs.get(key)
                yield key, gang.waiting[0] if gang and gang.missing and gang.waiting else pod

    def _review_one(self, key: str, pod: PendingPod, now: float) -> Iterator[Change]:
        """Ends the waiter's backoff, unless no room can be found for it."""
        cache, old, limit = self._cache, self.chosen.get(key), self._cache.settings.reserve_for
        own = cache.reservations.active.get(pod.uid)
        if old and old.until <= now:
            stuck = {victim.node for victim in victims_of(old.candidates)} or old.nodes
            self._avoided[key] = frozenset(stuck), now + limit
            self._open |= dict.fromkeys(old.nodes, now + min(limit, _OPEN_SECONDS))
            yield "given up", self.chosen.pop(key)
        elif not own or (
            own.purpose == Purpose.WAITER and not (old and old.version >= cache.changes.last_freed)
        ):
            new = self._choose(key, pod, old)
            if new is None:
                return  # The review ends its reservation, if it has one.
            # A reservation that an earlier process began keeps its end.
            until = min(old.until if old else own.until if own else now + limit, now + limit)
            new.until = int(until if victims_of(new.candidates) else min(until, now + _IDLE_SECONDS))
            self.chosen[key] = new
            if not (old and own and (old.until, _allocations(old)) == (new.until, _allocations(new))):
                if old:
                    yield "ended", old
                yield "moved" if old else "began", new
            new.version = cache.changes.version
        del self._backoffs[key]

    def _choose(self, key: str, pod: PendingPod, old: Waiter | None) -> Waiter | None:
        if (group := self.queued.get(pod.uid) or self._group_of(pod)) is None:
            return None
        closed = self._open.keys() - (old.nodes if old else ())
        if avoided := self._avoided.get(key, (frozenset(), 0))[0].union(closed):
            group = group.narrowed(self._cache.nodes.keys() - avoided)
        simulation = Simulation(self._rankings).as_seen_by(group)
        candidates = place_group(simulation, group, _Endings(group))
        if not candidates or exceeds_share(simulation, [each.allocation for each in candidates]):
            return None
        return Waiter(group, candidates, 0)


def _allocations(waiter: Waiter) -> list[object]:
    return [each.allocation for each in waiter.candidates]


class _Endings:
    """Makes room by waiting, where the least is still held. It evicts nobody."""

    def __init__(self, group: Group) -> None:
        self._own_gang = group.gang
        self._lacking: dict[object, tuple[NodeState, int]] = {}

    def cost(self, victims: Victims) -> Cost:
        return 0, sum(use.memory for pod in victims for use in pod.uses), []

    def make_room(self, options: Options, gone: Victims) -> Candidate | None:
        if options.over_quota:
            return None
        demand, preferred = options.pod.demand, options.member.preferred
        states = filter(None, map(options.simulation.state, options.nodes))
        busy = [each for each in states if any(pod.bound for pod in each.allocations)]
        busy = [each for each in busy if options.ever_fits(each.info)]
        busy.sort(key=lambda each: (self._lacks(options, each), each.info.name != preferred, each.info.name))
        for state in busy[:_MOST_NODES_TRIED]:
            in_way = [pod for pod in state.allocations if pod.bound and stands_in_way(pod, demand)]
            occupants = [pod for pod in in_way if not (pod.gang and pod.gang.key == self._own_gang)]
            victims = VictimSearch(options, state, occupants).fewest_of(occupants)
            if victims and (placement := fit(without(state, victims), demand)):
                allocation = placement.allocation(options.pod)
                if not options.quota.refuses(allocation):
                    return Candidate(allocation, victims)
        return None

    def _lacks(self, options: Options, state: NodeState) -> int:
        key = options.pod.demand, state.info.name
        if key not in self._lacking or self._lacking[key][0] is not state:
            self._lacking[key] = state, lacking_memory(state, options.pod.demand)
        return self._lacking[key][1]
