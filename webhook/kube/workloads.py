"""The writes to Kueue's objects. Each to a Workload is a compare-and-swap on its version."""

import math
from typing import Any

import msgspec

from webhook.kube.api import ApiError, resource_path
from webhook.kube.informers import KUEUE, Informers
from webhook.kube.watch import decode
from webhook.model.text import printable, shortened
from webhook.wire import keys
from webhook.wire.kueue import CHECK, CONTROLLER, Entry, Workload
from webhook.wire.times import write_time

_WORKLOADS = msgspec.json.Decoder(Workload)
_LONGEST_MESSAGE = 1024
_MARK = "npugate: "  # Starts the message of an eviction that npugate wrote.


def is_backing_off(workload: Workload) -> bool:
    """Whether npugate has sent the workload back, and Kueue leaves it out of its queue for now."""
    is_ours = str(workload.status.condition("Evicted").get("message")).startswith(_MARK)
    return (
        is_ours and workload.requeue_at is not None and not workload.status.admission and workload.spec.active
    )


class WorkloadWriter:
    """Each write returns the Workload as it then is, or None if it has changed or gone meanwhile."""

    def __init__(self, informers: Informers) -> None:
        self._api, self._now, self._cache = informers.api, informers.now, informers.cache

    async def activate_check(self) -> None:
        """Tells Kueue that the check is served. Until then, the queues that name it admit nothing."""
        check = self._cache.queues.check(CHECK)
        if check and check.spec.controller_name == CONTROLLER and not check.status.condition("Active"):
            path = resource_path("admissionchecks", name=CHECK, group=KUEUE) + "/status"
            active = self._condition("Active", "Active", "npugate serves this check")
            await self._api.request("PATCH", path, {"status": {"conditions": [active]}})

    async def record_rooms(self, workload: Workload) -> Workload | None:
        if self._cache.workloads.is_recorded(workload.key):
            return workload
        annotations = {keys.MISSING_MEMBERS: self._cache.workloads.record(workload.key)}
        return await self._patch(workload, {"annotations": annotations}, None)

    async def set_check(self, workload: Workload, state: str, message: str, **fields: Any) -> Workload | None:
        old = workload.check
        new = old | {"state": state, "message": printable(shortened(message, _LONGEST_MESSAGE))}
        new |= {"lastTransitionTime": write_time(self._now())} if state != old.get("state") else {}
        new = {
            key: value for key, value in (new | {"podSetUpdates": None} | fields).items() if value is not None
        }
        checks = [new if each is old else each for each in workload.status.admission_checks]
        return workload if new == old else await self._patch(workload, {}, {"admissionChecks": checks})

    async def send_back(self, workload: Workload, why: str, since: float, until: float) -> Workload | None:
        """Asks Kueue to take the quota back and leave the workload out until then. It has waited `since`."""
        delay = {
            "lastTransitionTime": write_time(since),
            "requeueAfterSeconds": math.ceil(until - int(since)),
        }
        return await self.set_check(workload, "Retry", why, **delay)

    async def finish_sending_back(self, workload: Workload) -> Workload | None:
        """Evicts the workload as Kueue would, since Kueue itself keeps the quota until the delay is over."""
        own, now = workload.check, write_time(self._now())
        checks = [
            {"name": each.get("name"), "state": "Pending", "message": "", "lastTransitionTime": now}
            | ({key: own[key] for key in ("message", "lastTransitionTime")} if each is own else {})
            | {"retryCount": each.get("retryCount", 0) + (each is own)}
            for each in workload.status.admission_checks
        ]
        conditions = [each for each in workload.status.conditions if each.get("type") != "Evicted"]
        conditions.append(self._condition("Evicted", "AdmissionCheck", _MARK + own["message"]))
        return await self._patch(workload, {}, {"admissionChecks": checks, "conditions": conditions})

    async def end_backoff(self, workload: Workload) -> Workload | None:
        return await self._patch(workload, {}, {"requeueState": {"requeueAt": None}})

    def _condition(self, kind: str, reason: str, message: str) -> Entry:
        at = write_time(self._now())
        return {
            "type": kind,
            "status": "True",
            "reason": reason,
            "message": message,
            "lastTransitionTime": at,
        }

    async def _patch(self, workload: Workload, metadata: Entry, status: Entry | None) -> Workload | None:
        path = resource_path("workloads", *workload.key, KUEUE) + "/status" * bool(status)
        patch = {"metadata": metadata | {"resourceVersion": workload.meta.resource_version}}
        try:
            body = await self._api.request("PATCH", path, patch | ({"status": status} if status else {}))
        except ApiError as error:
            if error.status in (404, 409):
                return None
            raise
        written = decode(body, _WORKLOADS)
        if workload.key in self._cache.workloads.items:
            self._cache.workloads.observe(written)
        return written
