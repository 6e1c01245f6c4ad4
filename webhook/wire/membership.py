"""Which gang a pod belongs to. Every way of saying so is read here."""

from collections.abc import Mapping

from webhook.model.membership import Membership
from webhook.model.text import quoted, whole_number
from webhook.wire import keys
from webhook.wire.objects import Owner, Pod
from webhook.wire.requests import UnreadableField

LARGEST_GANG = 10_000

LWS_GROUP, LWS_SIZE = "leaderworkerset.sigs.k8s.io/group-key", "leaderworkerset.sigs.k8s.io/size"
POD_GROUP = "scheduling.x-k8s.io/pod-group"
_LWS_NAME, _LWS_INDEX = "leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index"
# A LeaderWorkerSet's leader has its group's number as its ordinal, so the worker index goes first.
_RANKS = (
    "leaderworkerset.sigs.k8s.io/worker-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
)
GANG_KEYS = (LWS_GROUP, LWS_SIZE, _LWS_NAME, _LWS_INDEX, POD_GROUP, *_RANKS, keys.SP_BLOCK)


def may_be_member(labels: Mapping[str, object], annotations: Mapping[str, object]) -> bool:
    return keys.GANG_SIZE in annotations or LWS_GROUP in labels or POD_GROUP in labels


def read_membership(pod: Pod) -> Membership | None:
    labels, annotations = pod.labels, pod.annotations
    if not may_be_member(labels, annotations):
        return None
    size, owner = read_number(annotations, keys.GANG_SIZE, 1, LARGEST_GANG), pod.controller or Owner()
    in_lws = LWS_GROUP in labels and (whole_number(annotations.get(LWS_SIZE)) or 0) > 1
    pod_group = "" if in_lws else labels.get(POD_GROUP, "")
    if not (size or in_lws or pod_group):
        return None
    ordered_owner = ("statefulsets", owner.name or "") if owner.kind == "StatefulSet" else None
    if in_lws:
        identity, name = labels[LWS_GROUP], f"{labels.get(_LWS_NAME, 'group')}-{labels.get(_LWS_INDEX, '0')}"
        size, ordered_owner = (
            size or int(annotations[LWS_SIZE]),
            ("leaderworkersets", labels.get(_LWS_NAME, "")),
        )
    else:
        identity, name = pod_group or owner.uid or pod.uid, pod_group or owner.name or pod.name
    if named := annotations.get(keys.GANG):
        identity = name = named
    ranks = (whole_number(labels.get(key, annotations.get(key))) for key in _RANKS)
    rank = read_number(annotations, keys.RANK, 0)
    return Membership(
        key=f"{pod.namespace}/{identity}",
        name=name,
        size=min(size or 0, LARGEST_GANG),
        rank=next((each for each in ranks if each is not None), None) if rank is None else rank,
        block=read_number(annotations, keys.SP_BLOCK, 1) or 0,
        pod_group=pod_group,
        controller=owner.uid or "",
        job=(owner.name or "") if owner.kind == "Job" else "",
        ordered_owner=ordered_owner,
        counted_in="" if in_lws or rank is not None else owner.name or "",
    )


def read_number(annotations: Mapping[str, str], key: str, least: int, most: int = 10**9) -> int | None:
    if key not in annotations:
        return None
    number = whole_number(annotations[key])
    if number is None or not least <= number <= most:
        bounds = f"from {least} to {most}" if most < 10**9 else f"of {least} or more"
        cause = f"{quoted(annotations[key])} is not a whole number {bounds}"
        raise UnreadableField(("metadata", "annotations", key), cause)
    return number
