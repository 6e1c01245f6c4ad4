"""Asks the workloads of a gang that lacks members whether those are done, or are yet to be made."""

import asyncio
from collections import Counter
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
    jobs: list[Job] = []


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
            job = await read_job(self._informers.api, gang.namespace, name)
            if job and job.uid == uid:
                self._cache.gangs.observe_job(gang.key, uid, job.done)
                reading.jobs.append(job)
        if owner := _ordered_owner(gang):
            workload = await read_owner(self._informers.api, gang.namespace, owner)
            template = self._template(gang, workload) if workload else None
            if template != reading.template:
                reading.template = template
                self._cache.changes.freed_anywhere()

    def would_fail_a_job(self, gang: Gang) -> bool:
        """Whether, as last read, a Job has too few retries left for its bound members to be evicted."""
        members = Counter(pod.gang.controller for pod in gang.bound if pod.gang)
        jobs = self._readings[gang.key].jobs if gang.key in self._readings else ()
        return any(
            left is not None and left < evicted
            for job in jobs
            for left, evicted in ((job.evictions_left(), members[job.uid]), (job.evictions_left(0), 1))
        )

    def _is_due(self, gang: Gang) -> bool:
        if len(gang.waiting) >= gang.missing or not gang.is_ours:
            return False
        reading = self._readings.get(gang.key)
        if reading and reading.at > self._informers.now() - _FRESH_SECONDS:
            return reading.gang is not gang and bool(gang.jobs)
        return bool(gang.jobs or _ordered_owner(gang))

    def _template(self, gang: Gang, workload: dict[str, Any]) -> PendingPod | None:
        metadata, settings = Field(workload)["metadata"], self._cache.settings
        *_, pod_set = adapter_of(kind_of(workload)).pod_sets(Field(workload))
        known, delay = (gang.waiting or gang.bound)[0], pod_set.one_by_one
        if delay is None or known.gang is None or (not known.gang.replaced_by and pod_set.size < gang.size):
            return None
        name = f"{metadata['name'].text}-0"
        template = _NO_NEEDS  # The leader of a workload with none of our devices must not wait for ever.
        for batch in review_manifest(workload, gang.namespace, settings).pods[-1:]:
            batch.pod.metadata = replace(batch.pod.meta, name=name)
            template = read_pending_pod(batch.pod, settings) or _NO_NEEDS
        # A StatefulSet puts the volume's name before the pod's, and an ephemeral volume after it.
        volumes = [each["metadata"]["name"].text for each in pod_set.claim_templates]
        renamed = {f"{name}-{volume}": f"{volume}-{name}" for volume in volumes}
        claims = tuple(replace(each, name=renamed.get(each.name, each.name)) for each in template.claims)
        template = replace(template, name=name, claims=claims, gang=replace(known.gang, within=delay.within))
        if isinstance(known, PendingPod) and pod_set.size >= gang.size:
            # The pod that exists has its namespace's defaults, from a LimitRange or a RuntimeClass.
            template = replace(
                template,
                usage=tuple((dict(known.usage) | dict(template.usage)).items()),
                host=replace(
                    template.host,
                    requests=tuple((dict(known.host.requests) | dict(template.host.requests)).items()),
                ),
            )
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


async def read_job(api: Api, namespace: str, name: str) -> Job | None:
    body = await _get(api, resource_path("jobs", namespace, name, "apis/batch/v1"))
    return decode(body, _JOBS) if body else None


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
