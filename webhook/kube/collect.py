"""Reads a snapshot from a cluster, with the user's own credentials."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TypeVar

from webhook.kube.api import Api, ApiError, connect, resource_path
from webhook.kube.informers import DEVICE_CLASSES, KUEUE, NATIVE_POD_GROUPS, POD_GROUPS, VOLUME_KINDS
from webhook.kube.installed import read_installed
from webhook.kube.watch import pages
from webhook.model.errors import Forbidden, InputError
from webhook.model.policy import Settings
from webhook.state.snapshot import Snapshot
from webhook.wire import keys
from webhook.wire.disruption import DisruptionBudget
from webhook.wire.jobs import Job
from webhook.wire.kueue import QUEUE_KINDS, Workload
from webhook.wire.objects import Node, Object, Pod, PodGroup, PriorityClass, ResourceQuota

T = TypeVar("T", bound=Object)
Progress = Callable[[str, int], None]  # What is being read, and how many so far.

_FIRST_ANSWER_SECONDS = 10


async def collect(
    kubeconfig: str | None,
    context: str | None,
    installed_in: str,
    settings_under: Callable[[dict[str, str]], Settings],
    progress: Progress,
    also_pod: str | None = None,
) -> tuple[Snapshot, Settings, str]:
    """Reads the snapshot, its settings and the context's namespace. Pods named `also_pod` are kept."""
    async with connect(kubeconfig=kubeconfig, context=context) as api:
        try:
            await api.request(
                "GET", resource_path("nodes"), query={"limit": 1}, timeout=_FIRST_ANSWER_SECONDS
            )
            installed = await read_installed(api, installed_in)
            settings = settings_under(installed)
            snapshot = await take_snapshot(api, settings, progress, also_pod)
            snapshot.installed = installed
            return snapshot, settings, api.namespace
        except ApiError as error:
            fixes = {
                0: "check the kubeconfig and --context, or read a file with --snapshot",
                401: "the kubeconfig's credentials were refused; log in again",
                403: "npugate needs to list nodes, pods and resourcequotas in all namespaces",
            }
            kind = Forbidden if error.status == 403 else InputError
            raise kind(f"{error}; {fixes.get(error.status, 'try again')}") from None


async def take_snapshot(
    api: Api, settings: Settings, progress: Progress = lambda *_: None, also_pod: str | None = None
) -> Snapshot:
    async def each_page(plural: str, kind: type[T], group: str = "api/v1") -> AsyncIterator[list[T]]:
        progress(plural, seen := 0)
        async for page in pages(api, resource_path(plural, group=group), kind):
            yield page.items or []
            progress(plural, seen := seen + len(page.items or ()))

    async def read(plural: str, kind: type[T], group: str = "api/v1") -> list[T]:
        return [item async for items in each_page(plural, kind, group) for item in items]

    snapshot = Snapshot(time.time(), await read("nodes", Node))
    # Whatever is read under `suppress` only refines an answer, so it needs no permission of its own.
    with suppress(ApiError):
        snapshot.budgets = await read("poddisruptionbudgets", DisruptionBudget, "apis/policy/v1")
        snapshot.has_budgets = True
    async for pods in each_page("pods", Pod):
        snapshot.keep_pods(pods, settings, also_pod)
    snapshot.quotas = await read("resourcequotas", ResourceQuota)
    with suppress(ApiError):
        snapshot.namespaces = [
            each for each in await read("namespaces", Object) if keys.OPT_OUT in each.labels
        ]
    for group in POD_GROUPS, NATIVE_POD_GROUPS:
        with suppress(ApiError):
            snapshot.pod_groups += await read("podgroups", PodGroup, group)
    with suppress(ApiError):
        snapshot.device_classes = await read(*DEVICE_CLASSES)
    with suppress(ApiError):
        snapshot.priority_classes = await read("priorityclasses", PriorityClass, "apis/scheduling.k8s.io/v1")
    with suppress(ApiError):
        snapshot.keep_jobs(await read("jobs", Job, "apis/batch/v1"))
        snapshot.has_jobs = True
    with suppress(ApiError):
        snapshot.claims, snapshot.volumes, snapshot.storage_classes = [
            await read(*kind) for kind in VOLUME_KINDS
        ]
        snapshot.has_volumes = True
    with suppress(ApiError):
        snapshot.queues = {kind: await read(*QUEUE_KINDS[kind], KUEUE) for kind in QUEUE_KINDS}
    with suppress(ApiError):
        workloads = await read("workloads", Workload, KUEUE)
        snapshot.workloads = [each for each in workloads if not each.status.condition("Finished")]
    return snapshot
