"""The only place that evicts pods: it checks again, heeds budgets for the whole set, and says what it did."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from msgspec import Struct

from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.watch import list_all
from webhook.kube.workloads import WorkloadWriter
from webhook.model.allocation import Allocation
from webhook.planning.victims import Budget, within
from webhook.wire.disruption import DisruptionBudget
from webhook.wire.kueue import Workload
from webhook.wire.objects import Pod


class Eviction(Struct):
    """What became of a set of victims."""

    evicted: list[Allocation] = []
    protected: list[Allocation] = []  # Those that stay because of a disruption budget.
    error: ApiError | None = None  # What stopped it halfway, if not a budget.
    spared_for: str = ""  # Why none was tried, where that would have done more harm.


async def evict(
    api: Api, victims: Sequence[Allocation], are_needed: Callable[[], Awaitable[bool]]
) -> Eviction:
    """Evicts all the victims or none, unless a budget changes or a call fails halfway.

    `are_needed` must catch up with the cluster and check again, since an eviction cannot be taken back.
    Kueue's pods are never evicted: it would count them as failed, and go on charging for them.
    """
    if any(victim.workload for victim in victims) or not await are_needed():
        return Eviction()
    namespaces = {victim.namespace for victim in victims} if len(victims) > 1 else ()
    budgets = [budget for namespace in namespaces for budget in await disruption_budgets(api, namespace)]
    if not within(victims, budgets) or await refused(api, victims):
        return Eviction(protected=list(victims))
    result = Eviction()
    try:
        for place, victim in enumerate(victims):
            outcome = await _evict_one(api, victim, dry_run=False)
            if outcome == "refused":
                return Eviction(result.evicted, list(victims[place:]))
            result.evicted += [victim] * (outcome == "evicted")
    except ApiError as error:
        result.error = error
    return result


async def requeue(
    writer: WorkloadWriter, workloads: Sequence[Workload], why: str, are_needed: Callable[[], Awaitable[bool]]
) -> list[Workload]:
    """Has Kueue stop these workloads and queue them again, which fails no pod. Returns those that it will.

    It ends at one that has changed since it was chosen, so that the rest are chosen again.
    """
    requeued = []
    for workload in workloads if await are_needed() else ():
        if not await writer.set_check(workload, "Retry", why, requeueAfterSeconds=None):
            break
        requeued.append(workload)
    return requeued


async def refused(api: Api, victims: Sequence[Allocation]) -> frozenset[str]:
    """The UIDs of the victims that the API server would not evict, each taken alone."""
    return frozenset([pod.uid for pod in victims if await _evict_one(api, pod, dry_run=True) == "refused"])


async def disruption_budgets(api: Api, namespace: str) -> list[Budget]:
    """A namespace's budgets. A dry run passes each victim alone, so only these can judge a set."""
    path = resource_path("poddisruptionbudgets", namespace, group="apis/policy/v1")
    budgets = await list_all(api, path, DisruptionBudget)
    if not budgets:
        return []
    # No budget protects a pod that has not started.
    pods = await list_all(
        api, resource_path("pods", namespace), Pod, {"fieldSelector": "status.phase=Running"}
    )
    return [
        Budget(frozenset(pod.uid for pod in pods if budget.covers(pod.labels)), budget.allowed)
        for budget in budgets
    ]


async def _evict_one(api: Api, pod: Allocation, *, dry_run: bool) -> Literal["evicted", "gone", "refused"]:
    options = {"preconditions": {"uid": pod.uid}} | ({"dryRun": ["All"]} if dry_run else {})
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": options,
    }
    try:
        await api.request("POST", resource_path("pods", pod.namespace, pod.name) + "/eviction", eviction)
    except ApiError as error:
        if error.status in (404, 409):
            return "gone"
        # 429: a budget has no room. 500: the pod is under two budgets, which is never allowed.
        if error.status == 429 or (error.status == 500 and "PodDisruptionBudget" in str(error)):
            return "refused"
        raise
    return "evicted"
