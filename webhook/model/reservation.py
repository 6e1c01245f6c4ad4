"""Room that is set aside for a pod that is not bound yet."""

from enum import StrEnum

from msgspec import Struct

from webhook.model.allocation import Allocation


class Purpose(StrEnum):
    """Why room is reserved, the firmest first. Records, metrics and the API have these values."""

    BINDING = "binding"  # The pod is between filter and bind.
    QUEUED = "queued"  # Its workload holds quota in Kueue, and its pods are yet to come.
    NOMINATION = "preempting"  # Its victims are ending.
    MOVE = "moving"  # `plan room --apply` is moving the pods in its way.
    MISSING_MEMBER = "seat"  # It is a gang's member that was lost, or is not made yet.
    WAITER = "turn"  # It has waited long, or outranks the pods that are tried before it.


class Reservation(Struct, frozen=True):
    allocation: Allocation  # What the pod will get.
    purpose: Purpose
    until: float
    victims: tuple[str, ...] = ()  # UIDs.
    since: float = 0  # When the pod or its gang began to wait.
    replaces: str = ""  # The UID of the lost member whose room this was.

    @property
    def awaits_successor(self) -> bool:
        """Whether it is a lost member's room, and the member's workload may be replacing the whole gang."""
        return bool(self.replaces and self.allocation.gang and self.allocation.gang.replaced_by)

    def yields_to(self, priority: int, since: float) -> bool:
        """Whether a pod of this priority, which has waited since then, may take the room."""
        if self.purpose == Purpose.WAITER and priority == self.allocation.priority:
            return since < self.since
        return self.purpose not in (Purpose.BINDING, Purpose.QUEUED) and priority > self.allocation.priority
