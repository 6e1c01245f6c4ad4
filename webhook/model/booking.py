"""Room that is kept for a pod that is not bound yet."""

from typing import Literal

from msgspec import Struct

from webhook.model.holding import Holding

# The firmest first: between filter and bind, and while the pod's victims end.
Purpose = Literal["binding", "preempting"]


class Booking(Struct, frozen=True):
    holding: Holding  # What the pod will get.
    purpose: Purpose
    until: float
    victims: tuple[str, ...] = ()  # UIDs.

    def yields_to(self, priority: int) -> bool:
        return self.purpose != "binding" and priority > self.holding.priority
