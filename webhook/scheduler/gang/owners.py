"""Tells whether a gang's workload makes its later members only once the earlier ones run."""

import asyncio
import logging
from typing import Any

import msgspec
from msgspec.structs import replace

from webhook.admission.review import review_manifest
from webhook.admission.workloads import Field
from webhook.kube.api import ApiError, resource_path
from webhook.kube.informers import Informers
from webhook.kube.watch import decode
from webhook.model.demand import Demand, PendingPod
from webhook.model.errors import InputError
from webhook.model.gang import Gang
from webhook.wire.demands import read_pending_pod

_GROUPS = {"statefulsets": "apis/apps/v1", "leaderworkersets": "apis/leaderworkerset.x-k8s.io/v1"}
_EXCLUSIVE_TOPOLOGY = "leaderworkerset.sigs.k8s.io/exclusive-topology"
_OBJECTS = msgspec.json.Decoder(dict[str, Any])
_FRESH_SECONDS = 30
_NO_NEEDS = PendingPod("", "", "", Demand(()), ())

log = logging.getLogger(__name__)


class Owners:
    def __init__(self, informers: Informers) -> None:
        self._informers, self._cache = informers, informers.cache
        self._templates: dict[str, tuple[PendingPod | None, float]] = {}  # By gang, with when it was read.
        self._wanted: asyncio.Queue[tuple[Gang, tuple[str, str]]] = asyncio.Queue()

    def template_of_absent(self, gang: Gang) -> PendingPod | None:
        """What the members yet to be made will be like. None if they come in any case, or that is unknown."""
        pods = gang.waiting or gang.bound
        owner = pods[0].gang.ordered_owner if pods and pods[0].gang else None
        if owner is None or len(gang.waiting) >= gang.missing:
            return None
        template, read_at = self._templates.get(gang.key, (None, 0.0))
        if read_at < self._informers.now() - _FRESH_SECONDS:
            self._templates[gang.key] = template, self._informers.now()
            self._wanted.put_nowait((gang, owner))
        return template

    async def run(self) -> None:
        while True:
            gang, (plural, name) = await self._wanted.get()
            try:
                path = resource_path(plural, gang.namespace, name, _GROUPS[plural])
                template = self._template(
                    gang, decode(await self._informers.api.request("GET", path), _OBJECTS)
                )
            except (ApiError, InputError) as error:
                log.debug("workload not read", extra={"gang": gang.label, "cause": str(error)})
                template = None
            self._templates = {
                key: entry for key, entry in self._templates.items() if self._cache.gangs.get(key)
            }
            self._templates[gang.key] = template, self._informers.now()
            if template:
                self._cache.changes.freed_anywhere()

    def _template(self, gang: Gang, workload: dict[str, Any]) -> PendingPod | None:
        spec, settings = Field(workload)["spec"], self._cache.settings
        within = Field(workload)["metadata"]["annotations"][_EXCLUSIVE_TOPOLOGY].text
        if workload.get("kind") == "StatefulSet":
            is_ordered = (
                spec["podManagementPolicy"].text != "Parallel" and spec["replicas"].count(1) >= gang.size
            )
        else:
            is_ordered = bool(within) or spec["startupPolicy"].text == "LeaderReady"
        known = (gang.waiting or gang.bound)[0]
        if not is_ordered or known.gang is None:
            return None
        batches = review_manifest(workload, gang.namespace, settings).pods
        # A workload with none of our devices has no batches, and its leader must not wait for ever.
        template = (read_pending_pod(batches[-1].pod, settings) if batches else None) or _NO_NEEDS
        member = replace(known.gang, within=within)
        return replace(
            template, namespace=gang.namespace, priority=known.priority, created=known.created, gang=member
        )
