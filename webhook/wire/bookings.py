"""Bookings that are written on their pods, and so outlive a restart."""

import msgspec
from msgspec import Struct

from webhook.model.booking import Booking, Purpose
from webhook.model.catalogue import Catalogue
from webhook.model.device import NodeInfo
from webhook.model.policy import Settings
from webhook.wire import keys
from webhook.wire.allocation import allocation_annotations, holding_from
from webhook.wire.objects import Pod

KEYS = (keys.PREEMPTING, keys.PLAN)


class _Record(Struct, omit_defaults=True):
    node: str
    victims: tuple[str, ...]
    until: int  # Unix seconds.
    allocation: dict[str, str]  # The annotations that its grant will have.
    purpose: Purpose = "preempting"
    since: int = 0


_RECORDS = msgspec.json.Decoder(_Record)


def read_booking(pod: Pod, key: str, settings: Settings) -> Booking | None:
    if key not in pod.annotations or pod.spec.node_name or pod.meta.deletion_timestamp:
        return None
    try:
        record = _RECORDS.decode(pod.annotations[key])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    holding = holding_from(pod, record.node, record.allocation, settings)
    if holding is None or holding.unreadable:
        return None
    return Booking(holding, record.purpose, record.until, record.victims, record.since)


def write_booking(booking: Booking, node: NodeInfo, catalogue: Catalogue) -> str:
    allocation = allocation_annotations(booking.holding, node, catalogue)
    return msgspec.json.encode(
        _Record(
            node.name, booking.victims, int(booking.until), allocation, booking.purpose, int(booking.since)
        )
    ).decode()
