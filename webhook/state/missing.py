"""The reservations for the members of gangs that do not exist: lost ones, and those not made yet."""

from msgspec import Struct
from msgspec.structs import replace

from webhook.model.reservation import Reservation
from webhook.state.reservations import ReservationIndex


class Record(Struct):
    """A gang's reservations, as one of its members carries them."""

    text: str
    reservations: list[Reservation]


class MissingMembers:
    """What this process has decided for a gang counts in place of its record, until another writes that."""

    def __init__(self, index: ReservationIndex) -> None:
        self.decided: dict[str, list[Reservation]] = {}  # By gang.
        self.records: dict[str, dict[str, Record]] = {}  # By gang, and by the UID of the member.
        self.written: dict[str, str] = {}  # By gang, the text that this process last wrote.
        self._index = index
        self._gang_of: dict[str, str] = {}
        self._counted: dict[str, int] = {}

    def of(self, gang: str) -> list[Reservation]:
        """Those of a gang that have not run out."""
        found = (self._index.active.get(_uid(gang, number)) for number in range(self._counted.get(gang, 0)))
        return [each for each in found if each]

    def decide(self, gang: str, reservations: list[Reservation]) -> None:
        self.decided[gang] = reservations
        self._count(gang)

    def forget_decision(self, gang: str) -> None:
        self.decided.pop(gang, None)
        self.written.pop(gang, None)
        self._count(gang)

    def observe(self, uid: str, gang: str, record: Record | None) -> None:
        """Takes in the record that a pod now carries, if any."""
        old = None
        if earlier := self._gang_of.pop(uid, None):
            old = self.records[earlier].pop(uid)
            if not self.records[earlier]:
                del self.records[earlier]
        if record:
            self._gang_of[uid] = gang
            self.records.setdefault(gang, {})[uid] = record
            if record.text not in (old and old.text, self.written.get(gang)):
                self.decided.pop(gang, None)
            self._count(gang)
        if earlier:
            self._count(earlier)

    def _count(self, gang: str) -> None:
        recorded = [record.reservations for record in self.records.get(gang, {}).values()]
        reservations = self.decided.get(gang, recorded[-1] if recorded else [])
        for number in range(len(reservations), self._counted.pop(gang, 0)):
            self._index.put(_uid(gang, number), None)
        for number, each in enumerate(reservations):
            uid = _uid(gang, number)
            self._index.put(uid, replace(each, allocation=replace(each.allocation, uid=uid)))
        if reservations:
            self._counted[gang] = len(reservations)


def _uid(gang: str, number: int) -> str:
    return f"{gang}/missing-{number}"
