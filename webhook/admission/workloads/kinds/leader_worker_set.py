"""LeaderWorkerSets."""

import math
import re

from webhook.admission.workloads.adapter import Adapter, PodSets, Rollout, share_of
from webhook.admission.workloads.field import Field
from webhook.admission.workloads.pod_set import Delay, PodSet, from_template
from webhook.wire.membership import LWS_GROUP, LWS_SIZE

_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"


def leader_and_workers(leader: PodSet, workers: PodSet, size: int, copies: int) -> PodSets:
    """The pod sets of so many groups, each with its leader and its workers."""
    has_leader = bool(leader.containers)
    workers.size = max(size - has_leader, 0)
    for pod_set in (leader, workers) if has_leader else (workers,):
        pod_set.copies = copies
        pod_set.add_metadata({"labels": {LWS_GROUP: "group"}, "annotations": {LWS_SIZE: str(size)}})
        yield pod_set


def _pod_sets(workload: Field) -> PodSets:
    spec, exclusive = workload["spec"], workload["metadata"]["annotations"][_EXCLUSIVE]
    group, delay = spec["leaderWorkerTemplate"], None
    if exclusive.text or spec["startupPolicy"].text == "LeaderReady":
        path = (exclusive if exclusive.text else spec["startupPolicy"]).path
        cause = "the LeaderWorkerSet makes a group's workers only after its leader"
        delay = Delay(path, cause, "leave that setting out", is_foreseen=True, within=exclusive.text)
    leader, workers = (
        from_template(group[f"{role}Template"], role=role, one_by_one=delay) for role in ("leader", "worker")
    )
    return leader_and_workers(leader, workers, group["size"].count(1), spec["replicas"].count(1))


def _rollout(workload: Field) -> Rollout:
    """The rollout, which replaces no group until all the surge groups are ready."""
    spec, name = workload["spec"], re.escape(workload["metadata"]["name"].text)
    update, replicas = spec["rolloutStrategy"]["rollingUpdateConfiguration"], spec["replicas"].count(1)
    groups = math.ceil(share_of(update["maxSurge"], replicas, "0"))
    if groups >= replicas:
        groups = max(replicas - int(share_of(update["maxUnavailable"], replicas, "1")), 0)
    fix = "its surge groups must run first; set maxSurge to 0 and maxUnavailable to 1"
    return Rollout(
        f"StatefulSet/{name}(-[0-9]+)?", groups * spec["leaderWorkerTemplate"]["size"].count(1), fix
    )


def _has_group(workload: Field, index: int) -> bool:
    return index < workload["spec"]["replicas"].count(1)


ADAPTERS = {
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): Adapter(
        _pod_sets,
        _rollout,
        ("apis/leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
        _has_group,
        makes_pods_together=True,
    )
}
