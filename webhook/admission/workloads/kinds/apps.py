"""Pods, and Kubernetes' own workloads that keep replicas running."""

import math
import re

from webhook.admission.workloads.adapter import Adapter, PodSets, Rollout, share_of
from webhook.admission.workloads.field import Field
from webhook.admission.workloads.pod_set import Delay, from_template


def _pod(pod: Field) -> PodSets:
    yield from_template(pod)


def _replicated(workload: Field) -> PodSets:
    """The pods of a workload with a template and replicas. A DaemonSet counts as one replica."""
    yield from_template(workload["spec"]["template"], size=workload["spec"]["replicas"].count(1))


def _stateful_set(workload: Field) -> PodSets:
    policy = workload["spec"]["podManagementPolicy"]
    for pod_set in _replicated(workload):
        pod_set.claim_templates = workload["spec"]["volumeClaimTemplates"].objects()
        if policy.text != "Parallel":
            cause, fix = "the StatefulSet makes one pod at a time", "set podManagementPolicy to Parallel"
            pod_set.one_by_one = Delay(policy.path, cause, fix, is_foreseen=True)
        yield pod_set


def _replace_in_place(workload: Field) -> Rollout:
    return Rollout(re.escape(f"{workload['kind'].text}/{workload['metadata']['name'].text}"))


def _deployment_rollout(deployment: Field) -> Rollout:
    owners = f"ReplicaSet/{re.escape(deployment['metadata']['name'].text)}-[^-]*"
    strategy, replicas = deployment["spec"]["strategy"], deployment["spec"]["replicas"].count(1)
    if strategy["type"].text == "Recreate":
        return Rollout(owners)
    surge = math.ceil(share_of(strategy["rollingUpdate"]["maxSurge"], replicas, "25%"))
    unavailable = int(share_of(strategy["rollingUpdate"]["maxUnavailable"], replicas, "25%"))
    fix = (
        "maxUnavailable comes to 0, so no old pod may go; "
        "set spec.strategy.rollingUpdate.maxUnavailable to 1, or the strategy Recreate"
    )
    # Kubernetes lets one pod go if both come to 0.
    return Rollout(owners, int(surge > 0 == unavailable), fix, max(surge + unavailable, 1))


ADAPTERS = {
    ("", "Pod"): Adapter(_pod, makes_pods_together=True, queued="by pod"),
    ("", "ReplicationController"): Adapter(_replicated, queued="never"),
    ("apps", "ReplicaSet"): Adapter(_replicated, queued="never"),
    ("apps", "Deployment"): Adapter(_replicated, _deployment_rollout, queued="by pod"),
    ("apps", "DaemonSet"): Adapter(_replicated, _replace_in_place, queued="never", states_size=False),
    ("apps", "StatefulSet"): Adapter(
        _stateful_set, _replace_in_place, ("apis/apps/v1", "statefulsets"), makes_pods_together=True
    ),
}
