"""Places a group: all of it, or none."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.options import Options
from webhook.filter.quota import exceeds_share
from webhook.filter.simulation import Simulation
from webhook.filter.super_pods import Domain, SuperPods
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.group import Group, Member
from webhook.state.cache import ClusterCache

# Unlike members are tried on other nodes when the first choices leave no room. Past these, those stand.
_MOST_REARRANGED = 32
_MOST_RETRIES = 500

# Of victims: the highest priority, their number, and their ages from the oldest down. Lower is better.
Cost = tuple[float, int, list[float]]


class Candidate(Struct, frozen=True):
    """What one member gets, and who must go first."""

    allocation: Allocation
    victims: Sequence[Allocation] = ()


class RoomMaker(Protocol):
    def make_room(self, options: Options, gone: Sequence[Allocation]) -> Candidate | None:
        """A candidate for a pod that does not fit, given that other members' victims are `gone`."""

    def cost(self, victims: Sequence[Allocation]) -> Cost: ...


def place_group(simulation: Simulation, group: Group, maker: RoomMaker | None = None) -> list[Candidate]:
    """Places every member in the simulation and returns their candidates, or else changes nothing."""
    if group.within:
        plans = (place_group(simulation, each, maker) for each in _in_each_domain(simulation, group))
        return next(filter(None, plans), [])
    if simulation.cache.spares and group.gang and _replaces_lost(simulation.cache, group):
        with_spares = replace(group, members=[replace(each, may_take_spare=True) for each in group.members])
        if candidates := _place(simulation, group, None) or _place(simulation, with_spares, None):
            return candidates
        return _place(simulation, with_spares, maker) if maker else []
    return _place(simulation, group, maker)


def _replaces_lost(cache: ClusterCache, group: Group) -> bool:
    """Whether a group stands in for members that a gang has lost, and is no start or rollout of it."""
    lost = [each.allocation for each in cache.missing.of(group.gang) if each.replaces]
    if not group.completes:
        return any(each.node not in cache.nodes or not cache.nodes[each.node].serves(each) for each in lost)
    gang, first = cache.gangs.get(group.gang), group.members[0].pod
    if gang and any(_is_outgrown(pod, first) for pod in gang.bound):
        return False
    if lost or not (gang and first.gang and first.gang.ordered_owner):
        return True
    # Such a gang starts one member after another, so only a gap in its ranks shows a loss.
    order = first.gang.order(first.name)
    return any(pod.gang and pod.gang.order(pod.name) >= order for pod in gang.bound)


def _is_outgrown(old: Allocation, new: PendingPod) -> bool:
    """Whether a StatefulSet's new pod asks for more than its old one, which makes it part of a rollout."""
    if not (old.gang and new.gang and old.gang.controller == new.gang.controller):
        return False
    asked = sum(ask.count for wanted in new.demand.chips for ask in wanted.asks if ask.kind == "app")
    has = dict(old.requests)
    return old.owner.startswith("StatefulSet/") and (
        asked > sum(share.kind == "app" for share in old.shares)
        or any(amount > has.get(name, 0) for name, amount in new.host.requests if name in ("cpu", "memory"))
    )


def _place(simulation: Simulation, group: Group, maker: RoomMaker | None) -> list[Candidate]:
    start, placer = simulation.mark(), Placer(simulation, group)
    for part in parts_of(group):
        if not (placer.place(part) or (maker and placer.make_room(part, maker))):
            simulation.roll_back(start)
            return []
    candidates = {candidate.allocation.uid: candidate for candidate in placer.candidates}
    absent = [candidates[member.pod.uid].allocation for member in group.members if member.absent]
    is_renewal = group.completes and simulation.cache.missing.of(group.gang)
    if absent and not is_renewal and exceeds_share(simulation, absent):
        simulation.roll_back(start)
        return []
    return [candidates[member.pod.uid] for member in group.members]


def _in_each_domain(simulation: Simulation, group: Group) -> Iterator[Group]:
    """The group narrowed to each value of its `within` label, that with the fewest nodes first."""
    domains: dict[str, set[str]] = {}
    for name, node in simulation.cache.nodes.items():
        if group.within in node.labels:
            domains.setdefault(node.labels[group.within], set()).add(name)
    for nodes in sorted(domains.values(), key=lambda nodes: (len(nodes), min(nodes))):
        yield replace(group.narrowed(nodes), within="")


def victims_of(candidates: Sequence[Candidate]) -> list[Allocation]:
    return [victim for candidate in candidates for victim in candidate.victims]


def parts_of(group: Group) -> list[list[Member]]:
    """The members that are placed at one go, such as a block. The most constrained come first."""
    if len(group.members) == 1:
        return [group.members]
    parts: dict[object, list[Member]] = {}
    for member in sorted(group.members, key=_hardest_first):
        parts.setdefault(member.block if member.pod.demand.chips else member.pod.uid, []).append(member)

    def urgency(part: list[Member]) -> tuple[bool, bool, int]:
        first = part[0]
        goes_anywhere = not first.pod.demand.chips and len(first.offered) > 1
        return goes_anywhere, first.block not in group.anchors, len(first.offered)

    return sorted(parts.values(), key=urgency)


def _hardest_first(member: Member) -> tuple[int, ...]:
    devices, memory = member.pod.demand.size
    return len(member.offered), -devices, -memory, member.preferred is None


class Placer:
    def __init__(self, simulation: Simulation, group: Group) -> None:
        self.candidates: list[Candidate] = []
        self.super_pods = SuperPods(simulation, group)
        self._simulation = simulation
        self._retries = _MOST_RETRIES

    def place(self, part: list[Member]) -> bool:
        for domain in self.super_pods.with_room(part):
            start = self._simulation.mark()
            candidates = self.as_many_as_fit(part, domain)
            if len(candidates) < len(part):
                self._simulation.roll_back(start)
                candidates = self._rearranged(part, domain) if candidates and _are_unlike(part) else []
            if candidates:
                self.candidates += candidates
                return True
        return False

    def make_room(self, part: list[Member], maker: RoomMaker) -> bool:
        """Places the members with victims, in the SuperPod where those cost least. False if it cannot."""
        plans = []
        for domain in self.super_pods.possible(part):
            start = self._simulation.mark()
            plans.append(self.as_many_as_fit(part, domain, maker))
            self._simulation.roll_back(start)
        whole = [candidates for candidates in plans if len(candidates) == len(part)]
        for candidate in min(whole, key=lambda candidates: maker.cost(victims_of(candidates)), default=()):
            self.candidates.append(self._take(candidate))
        return bool(whole)

    def as_many_as_fit(
        self, part: list[Member], domain: Domain, maker: RoomMaker | None = None
    ) -> list[Candidate]:
        """Places each member on its best node, until one has none."""
        candidates: list[Candidate] = []
        within: dict[int, frozenset[str]] = {}  # Members share their offers.
        for member in part:
            if domain is not None and id(member.offered) not in within:
                within[id(member.offered)] = frozenset(member.offered & domain)
            options = Options(self._simulation, member, within.get(id(member.offered)))
            if allocation := options.best():
                candidates.append(self._take(Candidate(allocation)))
            elif maker and (candidate := maker.make_room(options, victims_of(self.candidates + candidates))):
                candidates.append(self._take(candidate))
            else:
                break
        return candidates

    def _rearranged(self, part: list[Member], domain: Domain) -> list[Candidate]:
        member, *rest = part
        nodes = member.offered if domain is None else member.offered & domain
        for node in list(Options(self._simulation, member, nodes).fitting()):
            self._retries -= 1
            if self._retries < 0:
                break
            start = self._simulation.mark()
            candidate = self._take(Candidate(Options(self._simulation, member, {node}).allocation_on(node)))
            others = self._rearranged(rest, domain) if rest else []
            if len(others) == len(rest):
                return [candidate, *others]
            self._simulation.roll_back(start)
        return []

    def _take(self, candidate: Candidate) -> Candidate:
        for victim in candidate.victims:
            self._simulation.remove(victim)
        self._simulation.place(candidate.allocation)
        return candidate


def _are_unlike(part: list[Member]) -> bool:
    kinds = {(each.pod.demand, each.pod.host, id(each.offered), each.preferred is None) for each in part}
    return len(kinds) > 1 and len(part) <= _MOST_REARRANGED
