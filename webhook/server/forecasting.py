"""Gives the admission role a view of the cluster, for its "will it run?" warning alone."""

import time

from webhook.admission.verdict import Verdict
from webhook.kube.api import Api
from webhook.kube.mirror import Mirror
from webhook.model.policy import Settings
from webhook.report.forecast import forecast, unoffered
from webhook.server.collectors import WatchCollector
from webhook.server.role import Role
from webhook.wire.review import AdmissionRequest

# Advice may take this share of a replica's time, after a first burst, so that it cannot starve verdicts.
_SHARE = 0.25
_BURST_SECONDS = 2


class ClusterForecaster:
    def __init__(self, role: Role, api: Api) -> None:
        self._api = api
        self._paid_off_at = 0.0
        self._mirror = Mirror(api, role.settings)
        role.registry.register(WatchCollector(lambda: self._mirror))
        role.jobs.append(lambda: role.for_each_catalogue(self._watch))

    def __call__(self, request: AdmissionRequest, verdict: Verdict) -> str | None:
        started = time.monotonic()
        if not self._mirror.current or self._paid_off_at > started + _BURST_SECONDS / _SHARE:
            return None
        outcome = unoffered(verdict.foreign, self._mirror.ledger) or forecast(
            self._mirror.chooser, verdict.pods, request.namespace or "", time.time()
        )
        self._paid_off_at = max(self._paid_off_at, started) + (time.monotonic() - started) / _SHARE
        return str(outcome) if outcome and (request.dry_run or outcome.outlook != "fits now") else None

    async def _watch(self, settings: Settings) -> None:
        self._mirror = Mirror(self._api, settings)
        await self._mirror.run()
