"""Reservations that are written on their pods, and so outlive a restart."""

import msgspec
from msgspec import Struct

from webhook.model.catalogue import Catalogue
from webhook.model.node import NodeInfo
from webhook.model.policy import Settings
from webhook.model.reservation import Purpose, Reservation
from webhook.wire import keys
from webhook.wire.allocation import allocation_annotations, allocation_from
from webhook.wire.objects import Pod

KEYS = (keys.PREEMPTING, keys.PLAN)


class _Record(Struct, omit_defaults=True):
    node: str
    victims: tuple[str, ...]
    until: int  # Unix seconds.
    allocation: dict[str, str]  # The annotations that its pod will have.
    purpose: Purpose = Purpose.NOMINATION
    since: int = 0


_RECORDS = msgspec.json.Decoder(_Record)


def read_reservation(pod: Pod, key: str, settings: Settings) -> Reservation | None:
    if key not in pod.annotations or pod.spec.node_name or pod.meta.deletion_timestamp:
        return None
    try:
        record = _RECORDS.decode(pod.annotations[key])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    allocation = allocation_from(pod, record.node, record.allocation, settings)
    if allocation is None or allocation.unreadable:
        return None
    return Reservation(allocation, record.purpose, record.until, record.victims, record.since)


def write_reservation(reservation: Reservation, node: NodeInfo, catalogue: Catalogue) -> str:
    allocation = allocation_annotations(reservation.allocation, node, catalogue)
    return msgspec.json.encode(
        _Record(
            node.name,
            reservation.victims,
            int(reservation.until),
            allocation,
            reservation.purpose,
            int(reservation.since),
        )
    ).decode()
