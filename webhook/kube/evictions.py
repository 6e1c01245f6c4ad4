"""The Eviction API, and the disruption budgets that it answers to."""

from typing import Literal

from webhook.filter.victims import Budget
from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.watch import pages
from webhook.model.holding import Holding
from webhook.wire.disruption import DisruptionBudget
from webhook.wire.objects import Pod

Outcome = Literal["evicted", "gone", "refused"]


async def evict(api: Api, pod: Holding, *, dry_run: bool) -> Outcome:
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


async def disruption_budgets(api: Api, namespace: str) -> list[Budget]:
    """A dry run passes each victim alone, so those that share a budget must be counted together."""
    path = resource_path("poddisruptionbudgets", namespace, group="apis/policy/v1")
    budgets = [budget async for page in pages(api, path, DisruptionBudget) for budget in page.items or ()]
    if not budgets:
        return []
    # No budget protects a pod that has not started.
    running = {"fieldSelector": "status.phase=Running"}
    pods = [
        pod
        async for page in pages(api, resource_path("pods", namespace), Pod, running)
        for pod in page.items or ()
    ]
    return [
        Budget(frozenset(pod.uid for pod in pods if budget.covers(pod.labels)), budget.allowed)
        for budget in budgets
    ]
