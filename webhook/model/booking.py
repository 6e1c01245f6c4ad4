"""Room that is kept for a pod that is not bound yet."""

from typing import Literal

from msgspec import Struct

from webhook.model.holding import Holding

# The firmest first: between filter and bind; while the pod's victims end; while `plan room` moves pods;
# for a gang's member that is yet to be made; and for a request that has waited long.
Purpose = Literal["binding", "preempting", "moving", "seat", "turn"]


class Booking(Struct, frozen=True):
    holding: Holding  # What the pod will get.
    purpose: Purpose
    until: float
    victims: tuple[str, ...] = ()  # UIDs.
    since: float = 0  # When a turn's owner began to wait.

    def yields_to(self, priority: int, since: float) -> bool:
        if self.purpose == "turn" and priority == self.holding.priority:
            return since < self.since
        return self.purpose != "binding" and priority > self.holding.priority
