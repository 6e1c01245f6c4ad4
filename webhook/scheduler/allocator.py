"""Chooses the devices of pods that another scheduler places, by the same Fit and bind protocol as ours."""

import asyncio
import logging
from functools import partial

from webhook.admission import guard
from webhook.admission.verdict import Verdict, checks_of, run, verdict_on
from webhook.filter.one_node import options_on, refusal_for_volcano
from webhook.filter.options import Options
from webhook.kube.api import ApiError
from webhook.kube.events import Events
from webhook.kube.informers import Informers
from webhook.kube.pods import get_pod
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.errors import InputError
from webhook.model.findings import Finding
from webhook.model.policy import Settings
from webhook.model.reasons import Refusal
from webhook.model.text import quoted
from webhook.report.wording import describe
from webhook.scheduler.bind import BINDING_SECONDS, Binder, BindError
from webhook.scheduler.health import DeviceHealth
from webhook.scheduler.lock import NodeLocks
from webhook.scheduler.nodes import NodeController
from webhook.scheduler.reservations import Reservations
from webhook.wire.allocation import binding_annotations
from webhook.wire.demands import read_pending_pod
from webhook.wire.extender import BindRequest
from webhook.wire.objects import Pod
from webhook.wire.review import AdmissionRequest, Binding, UserInfo, read_binding
from webhook.wire.volcano import Predicate

# With the bind and its undoing, these stay inside the 30 s that the API server gives a webhook.
_SYNC_SECONDS = 3
_NEWS_SECONDS = 0.25
_OF_BINDINGS = checks_of("binding")

log = logging.getLogger(__name__)


class Allocator:
    """Reviews other schedulers' Bindings, and answers Volcano's predicate."""

    def __init__(self, informers: Informers, lock_timeout: float) -> None:
        self._informers, self._cache = informers, informers.cache
        self._locks = NodeLocks(informers, lock_timeout)
        self._binder = Binder(informers, self._locks, Reservations(self._cache))
        self._events = Events(informers.api, informers.now)
        self._binds: set[asyncio.Task[Allocation | None]] = set()  # They outlive their reviews.

    async def run(self) -> None:
        settings = self._cache.settings
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._events.run())
            if (
                settings.admission_only and settings.policy.allocate_for
            ):  # No scheduler role looks after nodes.
                tasks.create_task(NodeController(self._informers, self._locks).run())
                tasks.create_task(DeviceHealth(self._informers, self._events, lambda: True).run())

    def predicate(self, asked: Predicate) -> Refusal | str | None:
        """Why Volcano must not put a task on a node. It changes nothing."""
        if reason := self._informers.unsynced:
            return f"npugate is not ready: {reason}"
        return refusal_for_volcano(self._informers.simulation(), asked, self._informers.now())

    async def review(self, request: AdmissionRequest, settings: Settings) -> Verdict:
        """Puts a grant into the Binding of a pod that `allocateFor` covers, and judges any other."""
        binding, pod = read_binding(request), None
        await self._informers.until(lambda: self._informers.unsynced is None, _SYNC_SECONDS)
        try:
            pod = await self._pod_of(binding, request.namespace or "")
            if isinstance(pod, PendingPod):
                verdict = await self._grant(pod, binding, request, settings)
            else:
                verdict = self._judge(pod, binding, settings) if pod else Verdict()
        except (ApiError, BindError, InputError) as error:
            fix = "its scheduler may try again"
            verdict = Verdict([Finding(("target", "name"), str(error), fix, rule="allocate-for")])
        if pod and not request.dry_run:
            for finding in verdict.denials + verdict.warnings:
                self._events.record(pod, "BindingFailed", finding.message, warning=True, once=True)
        return verdict

    async def _pod_of(self, binding: Binding, namespace: str) -> PendingPod | Pod | None:
        """What the pod wants if npugate allocates for it, else the pod, or None if it cannot be bound."""
        settings = self._cache.settings
        pending = self._cache.waiting.get(binding.meta.uid or "")
        if (
            pending
            and pending.scheduler in settings.policy.allocate_for
            and pending.demand.chips
            and (pending.namespace, pending.name) == (namespace, binding.name)
        ):
            return pending
        pod = await get_pod(self._informers.api, namespace, binding.name)
        if pod is None or pod.spec.node_name or (binding.meta.uid or pod.uid) != pod.uid:
            return None
        is_listed = pod.spec.scheduler_name in settings.policy.allocate_for
        pending = read_pending_pod(pod, settings) if is_listed else None
        return pending if pending and pending.demand.chips else pod

    def _judge(self, pod: Pod, binding: Binding, settings: Settings) -> Verdict:
        node = self._cache.nodes.get(binding.target.name)
        annotations = {**pod.annotations, **binding.annotations}
        findings = run(_OF_BINDINGS, pod, annotations, node, self._cache.settings.catalogue) if node else []
        return verdict_on(findings, settings.policy, pod.namespace)

    async def _grant(
        self, pod: PendingPod, binding: Binding, request: AdmissionRequest, settings: Settings
    ) -> Verdict:
        node, user = binding.target.name, request.user_info or UserInfo()
        if not guard.is_trusted(user.username or "", user.groups or (), settings):
            raise BindError(
                f"{quoted(user.username or '')} may not carry a grant until the policy lists it under trusted"
            )
        if reason := self._informers.unsynced:
            raise BindError(f"npugate is not ready: {reason}")
        allocation = await self._try(pod, node)
        if request.dry_run:
            info, now = self._cache.nodes[node], self._informers.now()
            return _granting(
                binding, binding_annotations(allocation, info, self._cache.settings.catalogue, now)
            )
        return await self._bind(BindRequest(pod.name, pod.namespace, pod.uid, node), binding)

    async def _try(self, pod: PendingPod, node: str) -> Allocation:
        """What the pod would get by the cache, so that a Binding that is tried for ever takes no lock."""

        def options() -> Options:
            return options_on(self._informers.simulation(), pod, node)

        # Its scheduler may have heard of a pod's end a moment before this replica.
        if options().refusal(node):
            await asyncio.sleep(_NEWS_SECONDS)
        if why := options().refusal(node):
            words = describe(why, pod.demand, self._cache.settings.catalogue)
            raise BindError(f"does not fit on {node}: {words} ({why.text})")
        return options().allocation_on(node)

    async def _bind(self, request: BindRequest, binding: Binding) -> Verdict:
        """Answers with the grant once the node is locked. The bind goes on until the Binding is stored."""
        answer = asyncio.get_running_loop().create_future()

        async def store(pod: Pod, annotations: dict[str, str]) -> None:
            answer.set_result(_granting(binding, annotations, pod.meta.resource_version))
            self._informers.adopt(pod)
            versions = self._cache.pod_versions
            await self._informers.until(lambda: versions.get(pod.uid) != pod.version, BINDING_SECONDS)
            if pod.uid not in self._cache.bound:
                raise BindError("the API server did not store its Binding")

        task = asyncio.create_task(self._binder.bind(request, store=store))
        self._binds.add(task)
        task.add_done_callback(partial(self._ended, request))
        await asyncio.wait([answer, task], return_when=asyncio.FIRST_COMPLETED)
        if answer.done():
            verdict: Verdict = answer.result()
            return verdict
        await task
        return Verdict()  # It is bound already, which the API server will say.

    def _ended(self, request: BindRequest, task: asyncio.Task[Allocation | None]) -> None:
        self._binds.discard(task)
        fields = {"pod": f"{request.namespace}/{request.name}", "node": request.node}
        if not task.cancelled() and (error := task.exception()):
            log.warning("not bound", extra=fields | {"cause": str(error)})
        else:
            log.debug("bound", extra=fields)


def _granting(binding: Binding, annotations: dict[str, str], pod_version: str | None = None) -> Verdict:
    """Admits a Binding with these annotations, and only while its pod is at this version."""
    patch = [{"op": "add", "path": "/metadata/annotations", "value": {**binding.annotations, **annotations}}]
    if pod_version:
        patch.append({"op": "add", "path": "/metadata/resourceVersion", "value": pod_version})
    return Verdict(patch=patch)
