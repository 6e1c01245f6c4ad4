"""Places a group: all of it, or none."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.filter.victims import Cost
from webhook.model.group import Group
from webhook.model.holding import Holding


class Seat(Struct, frozen=True):
    """What one member gets, and who must go first."""

    holding: Holding
    victims: Sequence[Holding] = ()


class RoomMaker(Protocol):
    def make_room(self, options: Options) -> Seat | None:
        """For a pod that does not fit as things stand."""

    def cost(self, victims: Sequence[Holding]) -> Cost: ...


def place_group(simulation: Simulation, group: Group, maker: RoomMaker | None = None) -> list[Seat]:
    """A seat for each member, which the simulation then counts. If there are none it is left as it was."""
    start, seats = simulation.mark(), []
    for member in group.members:
        options = Options(simulation, member)
        holding = options.best()
        seat = Seat(holding) if holding else maker and maker.make_room(options)
        if not seat:
            simulation.roll_back(start)
            return []
        for victim in seat.victims:
            simulation.remove(victim)
        simulation.place(seat.holding)
        seats.append(seat)
    return seats
