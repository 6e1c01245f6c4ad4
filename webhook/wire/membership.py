"""Which gang a pod belongs to. Every way of saying so is read here."""

from collections.abc import Mapping

from msgspec.structs import replace

from webhook.model.membership import Membership, OwnerRef
from webhook.model.text import quoted, whole_number
from webhook.wire import keys
from webhook.wire.objects import NATIVE_POD_GROUP, Owner, Pod
from webhook.wire.requests import UnreadableField

LARGEST_GANG = 10_000

LWS_GROUP, LWS_SIZE = "leaderworkerset.sigs.k8s.io/group-key", "leaderworkerset.sigs.k8s.io/size"
POD_GROUP = "scheduling.x-k8s.io/pod-group"
_LWS_NAME, _LWS_INDEX = "leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index"
_LWS_REVISION = "leaderworkerset.sigs.k8s.io/template-revision-hash"
_JOB_SET, _JOB_SET_RESTARTS = "jobset.sigs.k8s.io/jobset-name", "jobset.sigs.k8s.io/restart-attempt"
_OPERATOR, _MPI_RANK = "training.kubeflow.org/operator-name", "training.kubeflow.org/replica-index"
# A LeaderWorkerSet's leader has its group's number as its ordinal, so the worker index goes first.
_RANKS = (
    "leaderworkerset.sigs.k8s.io/worker-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
)
GANG_KEYS = (
    *(LWS_GROUP, LWS_SIZE, _LWS_NAME, _LWS_INDEX, _LWS_REVISION, _JOB_SET, _JOB_SET_RESTARTS),
    *(_OPERATOR, _MPI_RANK, POD_GROUP, *_RANKS, keys.SP_BLOCK),
)


def may_be_member(labels: Mapping[str, object], annotations: Mapping[str, object]) -> bool:
    return (
        keys.GANG_SIZE in annotations
        or keys.WORKLOAD_GANG in annotations
        or LWS_GROUP in labels
        or POD_GROUP in labels
    )


def is_member(pod: Pod) -> bool:
    """Whether anything on the pod speaks of a gang, even if it cannot be read."""
    return may_be_member(pod.labels, pod.annotations) or pod.spec.scheduling_group is not None


def pod_group_of(pod: Pod) -> str:
    """The key of the pod's PodGroup, of either API, or the empty string."""
    native = pod.spec.scheduling_group and pod.spec.scheduling_group.pod_group_name
    return NATIVE_POD_GROUP + native if native else pod.labels.get(POD_GROUP, "")


def read_membership(pod: Pod) -> Membership | None:
    if not is_member(pod) or (gang := _gang_of(pod)) is None:
        return None
    labels, annotations, owner = pod.labels, pod.annotations, pod.controller or Owner()
    rank, counted_in = _rank(pod)
    gang = replace(
        gang,
        key=f"{pod.namespace}/{annotations.get(keys.GANG) or gang.key}",
        name=annotations.get(keys.GANG) or gang.name,
        size=min(gang.size, LARGEST_GANG),
        rank=rank,
        counted_in=counted_in,
        block=read_number(annotations, keys.SP_BLOCK, 1) or 0,
        controller=owner.uid or "",
        job=(owner.name or "") if owner.kind == "Job" else "",
    )
    if gang.ordered_owner is None and owner.kind == "StatefulSet":
        return replace(gang, ordered_owner=OwnerRef(("apps", "StatefulSet"), owner.name or ""))
    if _JOB_SET in labels:
        job_set = OwnerRef(("jobset.x-k8s.io", "JobSet"), labels[_JOB_SET])
        return replace(gang, replaced_by=job_set, revision=labels.get(_JOB_SET_RESTARTS, ""))
    return gang


def _gang_of(pod: Pod) -> Membership | None:
    """The pod's gang and its size, by the first way in which the pod says so."""
    labels, annotations, owner = pod.labels, pod.annotations, pod.controller or Owner()
    size = read_number(annotations, keys.GANG_SIZE, 1, LARGEST_GANG) or 0
    if LWS_GROUP in labels and (of_group := whole_number(annotations.get(LWS_SIZE)) or 0) > 1:
        name, index = labels.get(_LWS_NAME, "group"), whole_number(labels.get(_LWS_INDEX)) or 0
        workload = OwnerRef(("leaderworkerset.x-k8s.io", "LeaderWorkerSet"), name, index)
        gang = Membership(labels[LWS_GROUP], f"{name}-{index}", size or of_group)
        revision = labels.get(_LWS_REVISION, "")
        return replace(gang, ordered_owner=workload, replaced_by=workload, revision=revision)
    if group := pod_group_of(pod):
        return Membership(group, group.removeprefix(NATIVE_POD_GROUP), size, pod_group=group)
    written, _, stage = annotations.get(keys.WORKLOAD_GANG, "").partition("/")
    admitted = whole_number(written)
    if size:
        # A JobSet that restarts makes new Jobs under the old names.
        key = f"job {owner.name}" if _JOB_SET in labels else owner.uid or pod.uid
        # Kueue may admit fewer pods than the gang was written for.
        is_cut = admitted and keys.GANG not in annotations
        return Membership(key, owner.name or pod.name, min(size, admitted or size) if is_cut else size)
    if admitted:
        name = annotations.get(keys.WORKLOAD, "")
        return Membership(f"workload {name}/{stage}", name, admitted, is_one_run=True)
    return None


def _rank(pod: Pod) -> tuple[int | None, str]:
    """The pod's rank, and the controller that it is counted in if several may each count from 0."""
    labels, annotations = pod.labels, pod.annotations
    rank = read_number(annotations, keys.RANK, 0)
    if rank is None and labels.get(_OPERATOR) == "mpi-operator":
        rank = whole_number(labels.get(_MPI_RANK))
    if rank is not None:
        return rank, ""
    ranks = (whole_number(labels.get(key, annotations.get(key))) for key in _RANKS)
    controller = pod.controller.name if pod.controller and LWS_GROUP not in labels else ""
    return next((each for each in ranks if each is not None), None), controller or ""


def read_number(annotations: Mapping[str, str], key: str, least: int, most: int = 10**9) -> int | None:
    if key not in annotations:
        return None
    number = whole_number(annotations[key])
    if number is None or not least <= number <= most:
        bounds = f"from {least} to {most}" if most < 10**9 else f"of {least} or more"
        cause = f"{quoted(annotations[key])} is not a whole number {bounds}"
        raise UnreadableField(("metadata", "annotations", key), cause)
    return number
