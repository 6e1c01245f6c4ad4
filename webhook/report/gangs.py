"""Gangs and reservations, as the reports list them."""

from msgspec import Struct

from webhook.model.gang import Gang
from webhook.model.reservation import Purpose
from webhook.state.cache import ClusterCache
from webhook.wire.times import write_time

GANG_STATES = ("incomplete", "waiting", "partial", "bound")


class GangView(Struct, omit_defaults=True, kw_only=True):
    namespace: str
    name: str
    state: str
    size: int
    bound: int
    waiting: int
    sp_block: int | None = None
    waiting_since: str | None = None
    super_pods: list[str]


class ReservationView(Struct, omit_defaults=True, kw_only=True):
    node: str
    purpose: Purpose
    namespace: str
    pod: str | None = None  # None for a member that does not exist yet.
    gang: str | None = None
    device_ids: list[str]
    until: str


def gang_views(cache: ClusterCache) -> list[GangView]:
    """The gangs, except those that only other schedulers place."""
    return [
        GangView(
            namespace=gang.namespace,
            name=gang.name,
            state=gang_state(gang),
            size=gang.size,
            bound=len(gang.bound),
            waiting=len(gang.waiting),
            sp_block=gang.block or None,
            waiting_since=write_time(min(pod.created for pod in gang.waiting)) if gang.waiting else None,
            super_pods=sorted({cache.super_pod_of(pod.node) for pod in gang.bound} - {""}),
        )
        for gang in cache.gangs.all()
        if gang.is_ours
    ]


def gang_state(gang: Gang) -> str:
    if gang.partial_since() is not None:
        return "partial"
    if gang.bound or (gang.size and not gang.missing):
        return "bound"
    return "waiting" if 0 < gang.missing <= len(gang.waiting) else "incomplete"


def reservation_views(cache: ClusterCache) -> list[ReservationView]:
    views = [
        ReservationView(
            node=allocation.node,
            purpose=reservation.purpose,
            namespace=allocation.namespace,
            pod=allocation.name if allocation.uid in cache.waiting else None,
            gang=allocation.gang.name if allocation.gang else None,
            device_ids=[use.device for use in allocation.uses],
            until=write_time(reservation.until),
        )
        for reservation in cache.reservations.active.values()
        if (allocation := reservation.allocation).uses
        and (reservation.purpose != Purpose.BINDING or allocation.gang)
    ]
    return sorted(views, key=lambda view: (view.node, view.device_ids))
