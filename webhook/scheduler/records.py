"""Writes a booking on its pod, so that it outlives this process."""

from webhook.kube.api import ApiError
from webhook.kube.mirror import Mirror
from webhook.kube.pods import get_pod, patch_pod
from webhook.model.booking import Booking
from webhook.model.demand import Applicant
from webhook.wire import keys
from webhook.wire.bookings import read_booking, write_booking

_MOST_CONFLICTS = 5


async def swap_record(
    mirror: Mirror, pod: Applicant, key: str, earlier: Booking | None, booking: Booking | None
) -> int | None:
    """Returns the pod's new version, or None if the pod or its record is no longer what it was."""
    ledger = mirror.ledger
    if booking and booking.holding.node not in ledger.nodes:
        return None
    text = booking and write_booking(booking, ledger.nodes[booking.holding.node], ledger.settings.catalogue)
    is_launch = booking is not None and booking.purpose == "binding"
    labels = {keys.PLANNED_AT: str(int(mirror.now()))} if is_launch else {}
    is_known = pod.uid in ledger.waiting and ledger.bookings.get(pod.uid, key) == earlier
    version = ledger.pod_versions[pod.uid] if is_known else None
    for _ in range(_MOST_CONFLICTS):
        if version is None:
            stored = await get_pod(mirror.api, pod.namespace, pod.name)
            if (
                stored is None
                or stored.uid != pod.uid
                or stored.spec.node_name
                or stored.meta.deletion_timestamp
            ):
                return None
            mirror.adopt(stored)
            if read_booking(stored, key, ledger.settings) != earlier:
                return None
            version = stored.version
        try:
            patch = {"resourceVersion": str(version), "annotations": {key: text}, "labels": labels}
            written = await patch_pod(mirror.api, pod.namespace, pod.name, pod.uid, patch)
        except ApiError as error:
            if error.status != 409:
                raise
            version = None  # kube-scheduler writes the pod's status just now.
            continue
        if written:
            mirror.adopt(written)
        return written.version if written else None
    raise ApiError(409, "the pod keeps changing")
