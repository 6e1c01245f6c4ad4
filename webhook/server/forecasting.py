"""Gives the admission role a view of the cluster, for its "will it run?" warning alone."""

import logging
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from webhook.admission.review import review_scaling
from webhook.admission.verdict import Verdict
from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.informers import Informers
from webhook.kube.watch import decode
from webhook.model.policy import Settings
from webhook.report.forecast import forecast
from webhook.server.collectors import WatchCollector
from webhook.server.role import Role
from webhook.wire.review import AdmissionRequest

# Advice may take this share of a replica's time, after a first burst, so that it cannot starve verdicts.
_SHARE = 0.25
_BURST_SECONDS = 2
_READ_SECONDS = 1
_OBJECTS = msgspec.json.Decoder(dict[str, Any])

log = logging.getLogger(__name__)


class ClusterForecaster:
    def __init__(self, role: Role, api: Api) -> None:
        self._api = api
        self._role = role
        self._paid_off_at = 0.0
        self._informers = Informers(api, role.settings, time.time)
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

    async def _watch(self, settings: Settings) -> None:
        self._informers = Informers(self._api, settings, time.time)
        await self._informers.run()
