"""Gives the admission role a view of the cluster, for its forecasts and other schedulers' Bindings."""

import asyncio
import logging
import time
from typing import Any

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from webhook.admission.review import review_scaling
from webhook.admission.verdict import Verdict
from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.informers import Informers
from webhook.kube.watch import decode
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.model.reasons import Refusal
from webhook.report.forecast import forecast
from webhook.scheduler.allocator import Allocator
from webhook.server.collectors import WatchCollector
from webhook.server.role import Role
from webhook.server.transport import BodyReader, RefusedBody
from webhook.wire.review import MAX_BODY, AdmissionRequest
from webhook.wire.volcano import predicate_result, read_predicate

# Advice may take this share of a replica's time, after a first burst, so that it cannot starve verdicts.
_SHARE = 0.25
_BURST_SECONDS = 2
_READ_SECONDS = 1
_OBJECTS = msgspec.json.Decoder(dict[str, Any])

log = logging.getLogger(__name__)


class ClusterView:
    def __init__(self, role: Role, api: Api, lock_timeout: float) -> None:
        self._api = api
        self._role = role
        self._paid_off_at = 0.0
        self._lock_timeout = lock_timeout
        self._bodies = BodyReader(MAX_BODY, budget=2 * MAX_BODY)
        self._informers = Informers(api, role.settings, time.time)
        self._allocator = Allocator(self._informers, lock_timeout)
        role.registry.register(WatchCollector(lambda: self._informers))
        role.jobs.append(lambda: role.for_each_catalogue(self._watch))

    def forecast(self, request: AdmissionRequest, verdict: Verdict) -> list[str]:
        started, informers = time.monotonic(), self._informers
        if not informers.current or self._paid_off_at > started + _BURST_SECONDS / _SHARE:
            return []
        outcome = forecast(informers.simulation(), verdict, request.namespace or "", informers.now())
        self._paid_off_at = max(self._paid_off_at, started) + (time.monotonic() - started) / _SHARE
        if outcome is None:
            return []
        is_quiet = outcome.outlook in ("fits now", "undecided") and not request.dry_run
        return list(filter(None, ("" if is_quiet else str(outcome), outcome.warning)))

    async def scaling(self, request: AdmissionRequest) -> Verdict:
        """Judges a Scale by its workload, with warnings only, so that autoscalers are never refused."""
        if request.resource is None:
            return Verdict()
        group = f"apis/{request.resource.group}/{request.resource.version}"
        path = resource_path(request.resource.resource, request.namespace or "", group=group)
        by_name = {"fieldSelector": f"metadata.name={request.name}"}
        try:
            found = decode(await self._api.request("GET", path, None, by_name, _READ_SECONDS), _OBJECTS)
        except ApiError as error:
            log.debug("workload not read", extra={"path": path, "cause": str(error)})
            return Verdict()
        if not found.get("items"):
            return Verdict()
        kind = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
        verdict = review_scaling(request, found["items"][0] | kind, self._role.settings)
        return replace(verdict, denials=[], warnings=verdict.denials + verdict.warnings)

    async def binding(self, request: AdmissionRequest) -> Verdict:
        return await self._allocator.review(request, self._role.settings)

    async def predicate(self, request: Request) -> Response:
        """Serves the predicate of Volcano's extender plugin, which shows a cause only under status 200."""
        why: Refusal | str | None = None
        try:
            if self._role.settings.policy.allocate_for:
                why = self._allocator.predicate(read_predicate(await self._bodies.read(request)))
        except (InputError, RefusedBody) as error:
            why = str(error)
        return Response(predicate_result(why), media_type="application/json")

    async def _watch(self, settings: Settings) -> None:
        self._informers = Informers(self._api, settings, time.time)
        self._allocator = Allocator(self._informers, self._lock_timeout)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informers.run())
            tasks.create_task(self._allocator.run())
