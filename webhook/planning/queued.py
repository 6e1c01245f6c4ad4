"""Turns a Workload of Kueue's into the pods that it will have, and those into one group."""

from collections import Counter
from copy import deepcopy
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from webhook.admission.review import BOTH, review_pod
from webhook.admission.verdict import Batch
from webhook.admission.workloads import Field, adapter_of
from webhook.admission.workloads.queued import gangs_of
from webhook.filter.members import whole_gang
from webhook.model.demand import PendingPod
from webhook.model.errors import InputError
from webhook.model.gang import Gang
from webhook.model.group import Group, Member
from webhook.model.membership import Membership, OwnerRef, WorkloadRef
from webhook.state.cache import ClusterCache
from webhook.state.workloads import stand_in_uid
from webhook.wire import keys
from webhook.wire.demands import read_pending_pod
from webhook.wire.kueue import Assignment, PodSet, Workload
from webhook.wire.membership import LARGEST_GANG, is_member
from webhook.wire.objects import Metadata, Owner, Pod
from webhook.wire.requests import Request, containers_of, device_requests


class PodsAlike(Struct):
    """One pod set of a workload, as admission will leave its pods."""

    name: str
    batch: Batch
    pod: PendingPod
    states_gang: bool
    is_cut: bool  # Kueue has admitted fewer pods than it asks for.
    exists: bool  # Its pods are made already, and gated.

    @property
    def likeness(self) -> object:
        """A key that pod sets of one namespace share if they need the same room."""
        pod = self.pod
        return pod.demand, pod.host, pod.claims, pod.scopes, pod.gang and pod.gang.block, self.batch.count


def owner_of(workload: Workload) -> OwnerRef:
    job = workload.job
    return OwnerRef(((job.api_version or "").rpartition("/")[0], job.kind or ""), job.name or "")


def lacks_metadata(workload: Workload, pod_sets: list[PodsAlike]) -> bool:
    """Whether Kueue left its pods' annotations out of the Workload, and those pods are not seen yet."""
    is_bare = workload.job.kind in ("Pod", "StatefulSet")
    return is_bare and any(each.pod.demand.chips and not each.exists for each in pod_sets)


def read_pod_sets(workload: Workload, cache: ClusterCache, at_best: bool = False) -> list[PodsAlike]:
    """The pod sets that npugate will place, in the order of their ranks. Raises if a pod cannot be made.

    With `at_best` they are as few as Kueue may admit, and keep to no flavor that it need not choose.
    """
    admission, gated = workload.status.admission, cache.workloads.gated_metadata(workload)
    assignments = {each.name: each for each in admission.pod_set_assignments} if admission else {}
    found = []
    for pod_set in sorted(workload.spec.pod_sets, key=lambda each: each.name):
        assignment = assignments.get(pod_set.name, Assignment())
        if at_best and admission:
            queue = cache.queues.cluster(admission.cluster_queue)
            choices = Counter(resource for _, resource in queue.quotas) if queue else Counter()
            flavors = {key: flavor for key, flavor in assignment.flavors.items() if choices[key] < 2}
            assignment = replace(assignment, count=pod_set.min_count or assignment.count, flavors=flavors)
        count = pod_set.count if assignment.count is None else assignment.count
        pod = _pod_of(workload, pod_set, gated.get(pod_set.name), assignment, cache)
        states_gang = is_member(pod)
        if count and (batch := _admitted(pod, cache)) and (pending := read_pending_pod(pod, cache.settings)):
            batch.count = count
            # A claim that is made from a template is named after its pod, and so is no other pod's.
            claims = tuple(replace(claim, name="") if claim.may_come else claim for claim in pending.claims)
            pending = replace(pending, claims=claims)
            is_cut, exists = count < pod_set.count, pod_set.name in gated
            found.append(PodsAlike(pod_set.name, batch, pending, states_gang, is_cut, exists))
    if not any(each.pod.demand.chips for each in found):
        return []
    if sum(each.batch.count for each in found) > LARGEST_GANG:
        raise InputError(f"it has more than {LARGEST_GANG} pods; split it")
    return found


def _pod_of(
    workload: Workload, pod_set: PodSet, gated: Metadata | None, assignment: Assignment, cache: ClusterCache
) -> Pod:
    """One pod of a pod set, as Kueue will start it."""
    pod, source = deepcopy(pod_set.template), gated or pod_set.template.meta
    pod.metadata = Metadata(
        pod_set.name,
        namespace=workload.namespace,
        labels={**(source.labels or {}), keys.KUEUE_QUEUE: workload.spec.queue_name},
        annotations=dict(source.annotations or {}),
        owner_references=[Owner(controller=True)],
    )
    for (namespace, _), limit_range in cache.limit_ranges.items.items():
        if namespace == workload.namespace:
            limit_range.fill_in(pod)
    spec = pod.spec
    spec.scheduling_gates = None
    spec.priority = workload.pod_priority if spec.priority is None else spec.priority
    for flavor in map(cache.queues.flavor, dict.fromkeys(assignment.flavors.values())):
        spec.node_selector = (spec.node_selector or {}) | flavor.spec.node_labels
        spec.tolerations = (*(spec.tolerations or ()), *flavor.spec.tolerations)
    return pod


def _admitted(pod: Pod, cache: ClusterCache) -> Batch | None:
    """Mutates the pod. Returns None if it is not npugate's, and raises if it is denied or undercharged."""

    def requests() -> list[Request]:
        return device_requests(containers_of(pod), cache.settings.catalogue)

    assert pod.meta.annotations is not None
    pod.meta.annotations[keys.WORKLOAD_GANG] = str(LARGEST_GANG)  # So that one with no device is read too.
    charged, verdict = requests(), review_pod(pod, pod.namespace, BOTH, cache.settings)
    if not verdict.allowed:
        raise InputError(f"its pods would be denied: {verdict.denial_message}")
    for before, after in zip(charged, requests(), strict=True):
        for dimension, amount in after.amounts():
            if amount > (written := getattr(before, dimension) or 0):
                resource = after.chip.resource(dimension)
                raise InputError(
                    f"Kueue charges {written} of {resource} for a container that would hold {amount}; "
                    f"ask for {amount}"
                )
    return verdict.pods[0] if verdict.pods else None


def group_of(workload: Workload, pod_sets: list[PodsAlike], since: float, cache: ClusterCache) -> Group:
    """All the workload's pods as one group. Each pod set keeps the size of its own blocks."""
    by_block: dict[int, list[PendingPod]] = {}
    for number, each in enumerate(alike for alike in pod_sets for _ in range(alike.batch.count)):
        block = each.pod.gang.block if each.pod.gang else 0
        gang = Membership(workload.label, workload.name, 0, number, block)
        pod = replace(each.pod, uid=stand_in_uid(workload, number), created=since, gang=gang)
        by_block.setdefault(block, []).append(replace(pod, workload=WorkloadRef(workload.name, each.name)))
    members: list[Member] = []
    for block, pods in by_block.items():
        whole = Gang(
            key=workload.label, namespace=workload.namespace, name=workload.name, size=0, block=block
        )
        members += [
            replace(each, block=None if each.block is None else len(members) + each.block)
            for each in whole_gang(whole, pods, cache).members
        ]
    members.sort(key=lambda each: (each.pod.gang and each.pod.gang.rank) or 0)
    return Group(members, workload.label, workload=workload.key)


def pod_set_updates(
    workload: Workload, pod_sets: list[PodsAlike], owner: dict[str, Any] | None
) -> list[dict[str, Any]]:
    """The annotations that tie the pods to their room, and make gangs of those that state none."""
    adapter = adapter_of(owner_of(workload).kind)
    known = {each.role.lower(): each for each in adapter.pod_sets(Field(owner))} if owner else {}
    loose = [(each.name, each.batch.count, known.get(each.name)) for each in pod_sets if not each.states_gang]
    gangs = {each.name: str(each.batch.count) for each in pod_sets if each.is_cut} | gangs_of(adapter, loose)
    return [
        {
            "name": each.name,
            "annotations": {keys.WORKLOAD: workload.name}
            | ({keys.WORKLOAD_GANG: gangs[each.name]} if each.name in gangs else {}),
        }
        for each in pod_sets
    ]
