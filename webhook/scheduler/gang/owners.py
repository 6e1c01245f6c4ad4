"""Asks the workloads of a gang that lacks members whether those are done, or are yet to be made."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.admission.review import review_manifest
from webhook.admission.workloads import Field, adapter_of, kind_of
from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.kube.watch import decode
from webhook.model.demand import Demand, PendingPod
from webhook.model.gang import Gang
from webhook.model.host import Claim
from webhook.model.membership import OwnerRef
from webhook.wire.demands import read_pending_pod
from webhook.wire.jobs import Job

_OBJECTS, _JOBS = msgspec.json.Decoder(dict[str, Any]), msgspec.json.Decoder(Job)
_FRESH_SECONDS = 30
_POLL_SECONDS = 1
_NO_NEEDS = PendingPod("", "", "", Demand(()), ())


class _Reading(Struct):
    gang: Gang  # As it was then.
    at: float
    template: PendingPod | None = None


class Owners:
    def __init__(self, informers: Informers) -> None:
        self._informers, self._cache = informers, informers.cache
        self._readings: dict[str, _Reading] = {}  # By gang.
        self._is_wanted = asyncio.Event()

    def template_of_absent(self, gang: Gang) -> PendingPod | None:
        """What the members yet to be made will be like. None if they come in any case, or that is unknown."""
        if self._is_due(gang):
            self._is_wanted.set()
        reading = self._readings.get(gang.key)
        return reading.template if reading and len(gang.waiting) < gang.missing else None

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_wanted.wait(), _POLL_SECONDS)
            self._is_wanted.clear()
            gangs = self._cache.gangs
            self._readings = {key: reading for key, reading in self._readings.items() if gangs.get(key)}
            for gang in filter(self._is_due, gangs.all()):
                with isolated("reading a gang's workload", gang.label):
                    await self.read(gang)

    async def read(self, gang: Gang) -> None:
        earlier = self._readings.get(gang.key)
        reading = self._readings[gang.key] = _Reading(
            gang, self._informers.now(), earlier.template if earlier else None
        )
        for uid, name in gang.jobs.items():
            body = await _get(
                self._informers.api, resource_path("jobs", gang.namespace, name, "apis/batch/v1")
            )
            if body and (job := decode(body, _JOBS)).uid == uid:
                self._cache.gangs.observe_job(gang.key, uid, job.done)
        if owner := _ordered_owner(gang):
            workload = await read_owner(self._informers.api, gang.namespace, owner)
            template = self._template(gang, workload) if workload else None
            if template != reading.template:
                reading.template = template
                self._cache.changes.freed_anywhere()

    def _is_due(self, gang: Gang) -> bool:
        if len(gang.waiting) >= gang.missing or not gang.is_ours:
            return False
        reading = self._readings.get(gang.key)
        if reading and reading.at > self._informers.now() - _FRESH_SECONDS:
            return reading.gang is not gang and bool(gang.jobs)
        return bool(gang.jobs or _ordered_owner(gang))

    def _template(self, gang: Gang, workload: dict[str, Any]) -> PendingPod | None:
        spec, metadata, settings = Field(workload)["spec"], Field(workload)["metadata"], self._cache.settings
        *_, pod_set = adapter_of(kind_of(workload)).pod_sets(Field(workload))
        known, delay = (gang.waiting or gang.bound)[0], pod_set.one_by_one
        if delay is None or known.gang is None or (not known.gang.replaced_by and pod_set.size < gang.size):
            return None
        name = f"{metadata['name'].text}-0"
        classes = {
            each["metadata"]["name"].text: each["spec"]["storageClassName"].text
            for each in spec["volumeClaimTemplates"].children()
        }
        template = _NO_NEEDS  # The leader of a workload with none of our devices must not wait for ever.
        for batch in review_manifest(workload, gang.namespace, settings).pods[-1:]:
            batch.pod.metadata = replace(batch.pod.meta, name=name)
            batch.pod.spec.volumes = [
                each for each in batch.pod.spec.volumes or () if each.name not in classes
            ]
            template = read_pending_pod(batch.pod, settings) or _NO_NEEDS
        claims = (*template.claims, *(Claim(f"{key}-{name}", True, kind) for key, kind in classes.items()))
        template = replace(template, name=name, claims=claims, gang=replace(known.gang, within=delay.within))
        if known.workload:
            is_alike = pod_set.size >= gang.size  # Else Kueue has a pod set for each role.
            ref = known.workload if is_alike else replace(known.workload, pod_set=pod_set.role)
            template = replace(template, workload=ref)
        return replace(template, namespace=gang.namespace, priority=known.priority, created=known.created)


async def read_owner(api: Api, namespace: str, owner: OwnerRef) -> dict[str, Any] | None:
    """A workload's manifest, or None if it has gone or is of a kind that is never read."""
    resource = adapter_of(owner.kind).resource
    body = resource and await _get(api, resource_path(resource[1], namespace, owner.name, resource[0]))
    return decode(body, _OBJECTS) if body else None


async def _get(api: Api, path: str) -> bytes | None:
    try:
        return await api.request("GET", path)
    except ApiError as error:
        if error.status != 404:
            raise
    return None


def _ordered_owner(gang: Gang) -> OwnerRef | None:
    membership = (gang.waiting or gang.bound)[0].gang
    return membership.ordered_owner if membership else None
