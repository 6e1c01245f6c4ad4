"""Keeps room for the requests that have waited longest, so that smaller ones cannot pass them for ever."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.fit import fit
from webhook.filter.group import Seat, place_group, victims_of
from webhook.filter.options import Options
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.filter.victims import Cost, Victims, VictimSearch, lacking_memory, stands_in_way, without
from webhook.model.booking import Booking
from webhook.model.demand import Applicant
from webhook.model.device import NodeState
from webhook.model.group import Group

MOST_TURNS = 4
_NODES_A_TURN = 16  # With more turns than that, idle devices make everyone wait longer.
_MOST_NEW_TRIES = 8  # In one review.
_MOST_NODES_TRIED = 32
_HOPELESS_SECONDS = 10
# Room that is free and is not taken stands for something that only kube-scheduler can see.
_IDLE_SECONDS = 60
_OPEN_SECONDS = 60


class Turn(Struct):
    group: Group
    until: float
    version: int = -1  # Of the ledger, when its room was chosen.
    seats: list[Seat] = []


News = tuple[Literal["began", "moved", "given up", "ended"], Turn]


class Turns:
    def __init__(self, rankings: Rankings, group_of: Callable[[Applicant], Group | None]) -> None:
        """`group_of` gives a waiting pod's group, with every node that it could go to if that were empty."""
        self.held: dict[str, Turn] = {}
        self._rankings, self._ledger = rankings, rankings.ledger
        self._group_of = group_of
        self._resting: dict[str, float] = {}
        # Nodes that did not clear, and until when.
        self._shunned: dict[str, tuple[frozenset[str], float]] = {}
        # Nodes where a turn was just given up, and until when no other may begin. Otherwise two waiters
        # would hand the idle devices back and forth for ever.
        self._open: dict[str, float] = {}

    def review(self, now: float) -> list[News]:
        """Books and frees room in the ledger, and says what changed."""
        self._resting = {key: until for key, until in self._resting.items() if until > now}
        self._shunned = {key: entry for key, entry in self._shunned.items() if entry[1] > now}
        self._open = {node: until for node, until in self._open.items() if until > now}
        earlier, self.held = self.held, {}
        news: list[News] = []
        tries, spent = 0, set[str]()
        for key, pod in self._longest_waiting(now):
            if spent and spent & self._chips_wanted(key, pod):
                continue
            turn = earlier.pop(key, None)
            if turn is None and (key in self._resting or tries == _MOST_NEW_TRIES):
                continue
            tries += turn is None
            news += self._review_one(key, pod, turn, now)
            if len(self.held) == MOST_TURNS:
                break
            if key in self.held:
                spent = self._chips_with_enough_turns()
        return news + [self._end(turn, "ended") for turn in earlier.values()]

    def _chips_wanted(self, key: str, pod: Applicant) -> set[str]:
        gang = self._ledger.gangs.get(key)
        return {
            wanted.chip.name for each in (gang.waiting if gang else [pod]) for wanted in each.demand.chips
        }

    def _chips_with_enough_turns(self) -> set[str]:
        turns = Counter(
            chip
            for turn in self.held.values()
            for chip in {use.chip for seat in turn.seats for use in seat.holding.uses}
        )
        nodes = Counter(chip for node in self._ledger.nodes.values() for chip in node.inventories)
        return {chip for chip, count in turns.items() if count * _NODES_A_TURN >= nodes[chip]}

    def _longest_waiting(self, now: float) -> Iterator[tuple[str, Applicant]]:
        settings, seen = self._ledger.settings, set()
        cutoff = now - settings.reserve_after if settings.reserve_after else 0
        due = [pod for pod in self._ledger.waiting.values() if 0 < pod.created <= cutoff]
        for pod in sorted(due, key=lambda pod: (-pod.priority, pod.created, pod.name)):
            key = pod.gang.key if pod.gang else pod.uid
            if key not in seen and pod.scheduler == settings.scheduler_name and not pod.host.is_gated:
                seen.add(key)
                # A member past its gang's size has no group until the first ones are bound.
                gang = self._ledger.gangs.get(key)
                yield key, gang.waiting[0] if gang and gang.missing and gang.waiting else pod

    def _review_one(self, key: str, pod: Applicant, turn: Turn | None, now: float) -> list[News]:
        ledger = self._ledger
        if turn and turn.until <= now:
            stuck = victims_of(turn.seats) or [seat.holding for seat in turn.seats]
            self._shunned[key] = frozenset(each.node for each in stuck), now + ledger.settings.reserve_for
            open_until = now + min(ledger.settings.reserve_for, _OPEN_SECONDS)
            self._open |= {seat.holding.node: open_until for seat in turn.seats}
            return [self._end(turn, "given up")]
        booking = ledger.bookings.active.get(pod.uid)
        has_firmer_room = booking is not None and booking.purpose != "turn"
        if has_firmer_room or (turn and booking and turn.version >= ledger.changes.last_gain):
            self.held |= {key: turn} if turn else {}
            return []
        group = self._group_of(pod)
        closed = self._open.keys() - {seat.holding.node for seat in (turn.seats if turn else ())}
        shunned = self._shunned.get(key, (frozenset(), 0))[0].union(closed)
        seats = self._choose_room(group, shunned) if group else []
        if group is None or not seats:
            self._resting[key] = now + _HOPELESS_SECONDS
            return [self._end(turn, "ended")] if turn else []
        # A turn that an earlier process began keeps its end.
        until = turn.until if turn else booking.until if booking else int(now + ledger.settings.reserve_for)
        until = until if victims_of(seats) else min(until, int(now) + _IDLE_SECONDS)
        self.held[key] = new = Turn(group, until, seats=seats)
        if turn and (turn.until, _holdings(turn)) == (until, _holdings(new)) and booking:
            new.version = ledger.changes.version
            return []
        if turn:
            self._end(turn, "ended")
        for seat in seats:
            ledger.bookings.put(seat.holding.uid, Booking(seat.holding, "turn", until, since=group.since))
        new.version = ledger.changes.version
        return [("moved" if turn else "began", new)]

    def _choose_room(self, group: Group, shunned: frozenset[str]) -> list[Seat]:
        if shunned:
            narrowed = {id(member.offered): member.offered - shunned for member in group.members}
            group = replace(
                group, members=[replace(each, offered=narrowed[id(each.offered)]) for each in group.members]
            )
        return place_group(Simulation(self._rankings).as_seen_by(group), group, _Endings(group))

    def _end(self, turn: Turn, how: Literal["given up", "ended"]) -> News:
        bookings = self._ledger.bookings
        for seat in turn.seats:
            if (booking := bookings.get(seat.holding.uid)) and booking.purpose == "turn":
                bookings.put(seat.holding.uid, None)
        return how, turn


def _holdings(turn: Turn) -> list[object]:
    return [seat.holding for seat in turn.seats]


class _Endings:
    """Makes room by waiting, where the least is still held. It evicts nobody."""

    def __init__(self, group: Group) -> None:
        self._own_gang = group.gang
        self._lacking: dict[object, tuple[NodeState, int]] = {}

    def cost(self, victims: Victims) -> Cost:
        return 0, sum(use.memory for pod in victims for use in pod.uses), []

    def make_room(self, options: Options, gone: Victims) -> Seat | None:
        if options.over_quota:
            return None
        demand, preferred = options.applicant.demand, options.member.preferred
        states = [state for node in options.nodes if (state := options.simulation.state(node))]
        states = [
            state
            for state in states
            if any(pod.bound for pod in state.holdings) and options.ever_fits(state.info)
        ]
        states.sort(
            key=lambda state: (self._lacks(options, state), state.info.name != preferred, state.info.name)
        )
        for state in states[:_MOST_NODES_TRIED]:
            occupants = [
                pod
                for pod in state.holdings
                if pod.bound
                and stands_in_way(pod, demand)
                and not (pod.gang and pod.gang.key == self._own_gang)
            ]
            victims = VictimSearch(options, state, occupants).fewest_of(occupants)
            placement = fit(without(state, victims), demand) if victims else None
            if (
                victims
                and placement
                and not options.allowance.refuses(holding := placement.holding(options.applicant))
            ):
                return Seat(holding, victims)
        return None

    def _lacks(self, options: Options, state: NodeState) -> int:
        key = options.applicant.demand, state.info.name
        if key not in self._lacking or self._lacking[key][0] is not state:
            self._lacking[key] = state, lacking_memory(state, options.applicant.demand)
        return self._lacking[key][1]
