"""Reservations that are written on their pods, and so outlive a restart."""

from typing import Annotated

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.model.allocation import Allocation, uses_of
from webhook.model.catalogue import Catalogue
from webhook.model.container import DeviceShare, Kind
from webhook.model.demand import PendingPod
from webhook.model.host import Requests
from webhook.model.node import NodeInfo
from webhook.model.policy import Settings
from webhook.model.reservation import Purpose, Reservation
from webhook.wire import keys
from webhook.wire.allocation import allocation_annotations, allocation_from
from webhook.wire.objects import Pod
from webhook.wire.times import write_time

KEYS = (keys.PREEMPTING, keys.PLAN)
_Amount = Annotated[int, msgspec.Meta(ge=0)]


class _Record(Struct, omit_defaults=True):
    node: str
    victims: tuple[str, ...]
    until: int  # Unix seconds.
    allocation: dict[str, str]  # The annotations that its pod will have.
    purpose: Purpose = Purpose.NOMINATION
    since: int = 0


class _Container(Struct, omit_defaults=True):
    """One container's equal shares of some devices."""

    chip: str
    devices: tuple[str, ...]
    memory: _Amount
    cores: _Amount = 0
    percent: _Amount = 0
    position: int = 0
    kind: Kind = "app"


class _MissingMember(Struct, omit_defaults=True):
    """It has no pod to read its needs from, so it spells them out."""

    node: str
    until: int
    purpose: Purpose
    containers: list[_Container]
    requests: Requests = ()
    rank: int | None = None
    mode: str | None = None
    mutex: bool = False
    since: int = 0
    replaces: str = ""
    pod_set: str = ""


_RECORDS = msgspec.json.Decoder(_Record)
_MISSING = msgspec.json.Decoder(list[_MissingMember])
_MOST_MISSING = 128  # A pod's annotations may take 256 KiB.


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
    return Reservation(allocation, record.purpose, _end(record, settings), record.victims, record.since)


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


def reserved_until(reservations: list[Reservation]) -> str:
    """When the last of these reservations runs out, as people are told it."""
    return write_time(max(each.until for each in reservations))


def _end(record: _Record | _MissingMember, settings: Settings) -> int:
    """When a record runs out. One for a waiter has already, while no room may be reserved for those."""
    return 0 if record.purpose == Purpose.WAITER and not settings.reserve_after else record.until


def read_missing(text: str, member: Allocation | PendingPod, settings: Settings) -> list[Reservation]:
    """The reservations for missing members that another member, or their Workload, carries."""
    try:
        records = _MISSING.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return []
    chips, reservations = settings.catalogue.chips, []
    for record in records:
        shares = tuple(
            DeviceShare(
                each.chip, device, each.position, each.kind, each.memory, each.cores, each.percent, carving
            )
            for each in record.containers
            if (chip := chips.get(each.chip))
            for carving in [chip.vendor.carving(chip, each.memory, record.mode)]
            for device in each.devices
        )
        room = Allocation("", member.namespace, "", record.node, (), shares, uses_of(shares), bound=False)
        room = replace(room, mode=record.mode, mutex=record.mutex, requests=record.requests)
        gang = replace(member.gang, rank=record.rank) if member.gang else None
        room = replace(room, priority=member.priority, scopes=member.scopes, gang=gang)
        room = replace(room, workload=member.workload and replace(member.workload, pod_set=record.pod_set))
        end = _end(record, settings)
        reservations.append(Reservation(room, record.purpose, end, (), record.since, record.replaces))
    return reservations


def write_missing(reservations: list[Reservation]) -> str | None:
    records = []
    for each in reservations[:_MOST_MISSING]:
        room, devices = each.allocation, dict[DeviceShare, list[str]]()
        for share in room.shares:
            devices.setdefault(replace(share, device=""), []).append(share.device)
        containers = [
            _Container(key.chip, tuple(ids), key.memory, key.cores, key.percent, key.position, key.kind)
            for key, ids in devices.items()
        ]
        needs = room.requests, room.gang.rank if room.gang else None, room.mode, room.mutex
        whose = int(each.since), each.replaces, room.workload.pod_set if room.workload else ""
        records.append(_MissingMember(room.node, int(each.until), each.purpose, containers, *needs, *whose))
    return msgspec.json.encode(records).decode() if records else None
