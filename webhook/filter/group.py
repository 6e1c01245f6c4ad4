"""Places a group: all of it, or none."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.filter.super_pods import Domain, SuperPods
from webhook.filter.victims import Cost
from webhook.model.group import Group, Member
from webhook.model.holding import Holding

# Unlike members are tried on other nodes when the first choices leave no room. Past these, those stand.
_MOST_REARRANGED = 32
_MOST_RETRIES = 500


class Seat(Struct, frozen=True):
    """What one member gets, and who must go first."""

    holding: Holding
    victims: Sequence[Holding] = ()


class RoomMaker(Protocol):
    def make_room(self, options: Options, gone: Sequence[Holding]) -> Seat | None:
        """For a pod that does not fit as things stand, now that others' victims are `gone`."""

    def cost(self, victims: Sequence[Holding]) -> Cost: ...


def place_group(simulation: Simulation, group: Group, maker: RoomMaker | None = None) -> list[Seat]:
    """A seat for each member, which the simulation then counts. With none, it is left as it was."""
    if group.within:
        plans = (place_group(simulation, each, maker) for each in _in_each_domain(simulation, group))
        return next(filter(None, plans), [])
    start, placer = simulation.mark(), Placer(simulation, group)
    for part in parts_of(group):
        if not (placer.place(part) or (maker and placer.make_room(part, maker))):
            simulation.roll_back(start)
            return []
    seats = {seat.holding.uid: seat for seat in placer.seats}
    return [seats[member.applicant.uid] for member in group.members]


def _in_each_domain(simulation: Simulation, group: Group) -> Iterator[Group]:
    """The smallest first."""
    domains: dict[str, set[str]] = {}
    for name, node in simulation.ledger.nodes.items():
        if group.within in node.labels:
            domains.setdefault(node.labels[group.within], set()).add(name)
    for nodes in sorted(domains.values(), key=lambda nodes: (len(nodes), min(nodes))):
        yield replace(
            group, within="", members=[replace(each, offered=each.offered & nodes) for each in group.members]
        )


def victims_of(seats: Sequence[Seat]) -> list[Holding]:
    return [victim for seat in seats for victim in seat.victims]


def parts_of(group: Group) -> list[list[Member]]:
    """The members that are placed at one go, such as a block. The most constrained come first."""
    if len(group.members) == 1:
        return [group.members]
    parts: dict[object, list[Member]] = {}
    for member in sorted(group.members, key=_hardest_first):
        parts.setdefault(member.block if member.applicant.demand.chips else member.applicant.uid, []).append(
            member
        )

    def urgency(part: list[Member]) -> tuple[bool, bool, int]:
        first = part[0]
        goes_anywhere = not first.applicant.demand.chips and len(first.offered) > 1
        return goes_anywhere, first.block not in group.anchors, len(first.offered)

    return sorted(parts.values(), key=urgency)


def _hardest_first(member: Member) -> tuple[int, ...]:
    devices, memory = member.applicant.demand.size
    return len(member.offered), -devices, -memory, member.preferred is None


class Placer:
    def __init__(self, simulation: Simulation, group: Group) -> None:
        self.seats: list[Seat] = []
        self.super_pods = SuperPods(simulation, group)
        self._simulation = simulation
        self._retries = _MOST_RETRIES

    def place(self, part: list[Member]) -> bool:
        for domain in self.super_pods.with_room(part):
            start = self._simulation.mark()
            seats = self.as_many_as_fit(part, domain)
            if len(seats) < len(part):
                self._simulation.roll_back(start)
                seats = self._rearranged(part, domain) if seats and _are_unlike(part) else []
            if seats:
                self.seats += seats
                return True
        return False

    def make_room(self, part: list[Member], maker: RoomMaker) -> bool:
        """In the SuperPod where it costs least."""
        plans = []
        for domain in self.super_pods.possible(part):
            start = self._simulation.mark()
            plans.append(self.as_many_as_fit(part, domain, maker))
            self._simulation.roll_back(start)
        whole = [seats for seats in plans if len(seats) == len(part)]
        for seat in min(whole, key=lambda seats: maker.cost(victims_of(seats)), default=()):
            self.seats.append(self._take(seat))
        return bool(whole)

    def as_many_as_fit(
        self, part: list[Member], domain: Domain, maker: RoomMaker | None = None
    ) -> list[Seat]:
        """Each member gets its best node, until one has none."""
        seats: list[Seat] = []
        within: dict[int, frozenset[str]] = {}  # Members share their offers.
        for member in part:
            if domain is not None and id(member.offered) not in within:
                within[id(member.offered)] = frozenset(member.offered & domain)
            options = Options(self._simulation, member, within.get(id(member.offered)))
            if holding := options.best():
                seats.append(self._take(Seat(holding)))
            elif maker and (seat := maker.make_room(options, victims_of(self.seats + seats))):
                seats.append(self._take(seat))
            else:
                break
        return seats

    def _rearranged(self, part: list[Member], domain: Domain) -> list[Seat]:
        member, *rest = part
        nodes = member.offered if domain is None else member.offered & domain
        for node in list(Options(self._simulation, member, nodes).fitting()):
            self._retries -= 1
            if self._retries < 0:
                break
            start = self._simulation.mark()
            seat = self._take(Seat(Options(self._simulation, member, {node}).holding_on(node)))
            others = self._rearranged(rest, domain) if rest else []
            if len(others) == len(rest):
                return [seat, *others]
            self._simulation.roll_back(start)
        return []

    def _take(self, seat: Seat) -> Seat:
        for victim in seat.victims:
            self._simulation.remove(victim)
        self._simulation.place(seat.holding)
        return seat


def _are_unlike(part: list[Member]) -> bool:
    kinds = {
        (each.applicant.demand, each.applicant.host, id(each.offered), each.preferred is None)
        for each in part
    }
    return len(kinds) > 1 and len(part) <= _MOST_REARRANGED
