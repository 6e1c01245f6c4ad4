"""Tells whether a gang's workload makes its later members only once the earlier ones run."""

import asyncio
import logging
from typing import Any

import msgspec
from msgspec.structs import replace

from webhook.admission.review import review_manifest
from webhook.admission.workloads import Field
from webhook.kube.api import ApiError, resource_path
from webhook.kube.mirror import Mirror
from webhook.kube.watch import decode
from webhook.model.demand import Applicant, Demand
from webhook.model.errors import InputError
from webhook.model.gang import Gang
from webhook.wire.demands import read_applicant

_GROUPS = {"statefulsets": "apis/apps/v1", "leaderworkersets": "apis/leaderworkerset.x-k8s.io/v1"}
_EXCLUSIVE_TOPOLOGY = "leaderworkerset.sigs.k8s.io/exclusive-topology"
_OBJECTS = msgspec.json.Decoder(dict[str, Any])
_FRESH_SECONDS = 30
_NO_NEEDS = Applicant("", "", "", Demand(()), ())

log = logging.getLogger(__name__)


class Makers:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._ledger = mirror, mirror.ledger
        self._shapes: dict[str, tuple[Applicant | None, float]] = {}  # By gang, with when it was read.
        self._wanted: asyncio.Queue[tuple[Gang, tuple[str, str]]] = asyncio.Queue()

    def shape_of_absent(self, gang: Gang) -> Applicant | None:
        """What the members yet to be made will be like. None if they come in any case, or that is unknown."""
        pods = gang.waiting or gang.bound
        maker = pods[0].gang.maker if pods and pods[0].gang else None
        if maker is None or len(gang.waiting) >= gang.missing:
            return None
        shape, read_at = self._shapes.get(gang.key, (None, 0.0))
        if read_at < self._mirror.now() - _FRESH_SECONDS:
            self._shapes[gang.key] = shape, self._mirror.now()
            self._wanted.put_nowait((gang, maker))
        return shape

    async def run(self) -> None:
        while True:
            gang, (plural, name) = await self._wanted.get()
            try:
                path = resource_path(plural, gang.namespace, name, _GROUPS[plural])
                shape = self._shape(gang, decode(await self._mirror.api.request("GET", path), _OBJECTS))
            except (ApiError, InputError) as error:
                log.debug("workload not read", extra={"gang": gang.label, "cause": str(error)})
                shape = None
            self._shapes = {key: entry for key, entry in self._shapes.items() if self._ledger.gangs.get(key)}
            self._shapes[gang.key] = shape, self._mirror.now()
            if shape:
                self._ledger.changes.gain_anywhere()

    def _shape(self, gang: Gang, workload: dict[str, Any]) -> Applicant | None:
        spec, settings = Field(workload)["spec"], self._ledger.settings
        within = Field(workload)["metadata"]["annotations"][_EXCLUSIVE_TOPOLOGY].text
        if workload.get("kind") == "StatefulSet":
            in_turn = (
                spec["podManagementPolicy"].text != "Parallel" and spec["replicas"].count(1) >= gang.size
            )
        else:
            in_turn = bool(within) or spec["startupPolicy"].text == "LeaderReady"
        known = (gang.waiting or gang.bound)[0]
        if not in_turn or known.gang is None:
            return None
        batches = review_manifest(workload, gang.namespace, settings).pods
        # A workload with none of our devices has no batches, and its leader must not wait for ever.
        shape = (read_applicant(batches[-1].pod, settings) if batches else None) or _NO_NEEDS
        member = replace(known.gang, within=within)
        return replace(
            shape, namespace=gang.namespace, priority=known.priority, created=known.created, gang=member
        )
