"""Turns the pods of a manifest, or a pod that waits, into the groups that the scheduler would place."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from webhook.admission.verdict import Batch
from webhook.filter.members import group_for
from webhook.model.demand import PendingPod
from webhook.model.gang import Gang
from webhook.model.group import Group, alone
from webhook.state.cache import ClusterCache
from webhook.wire.demands import read_pending_pod


class Replicas(Struct):
    """Pods that are alike."""

    batch: Batch
    pod: PendingPod
    count: int  # Those that the API server will let be created.


class Decision(Struct):
    """What the scheduler places at one go."""

    group: Group | str  # Or why there is none yet.
    batch: Batch
    replicas: int  # How many of the group's members are the replicas that were asked about.


def read_replicas(batches: Sequence[Batch], cache: ClusterCache) -> list[Replicas]:
    pods = [(batch, read_pending_pod(batch.pod, cache.settings)) for batch in batches if batch.count]
    return [Replicas(batch, _as_applied(pod, cache), batch.count) for batch, pod in pods if pod]


def _as_applied(pod: PendingPod, cache: ClusterCache) -> PendingPod:
    """The pod, with the claims that a new one lacks taken to be applied with it."""
    claims = tuple(replace(claim, may_come=True) for claim in pod.claims)
    return pod if pod.uid in cache.waiting else replace(pod, claims=claims)


def decisions_for(
    replicas: list[Replicas], cache: ClusterCache, most: int, nodes: Mapping[str, str]
) -> list[Iterator[Decision]]:
    """A series of decisions for each kind of lone pod and each kind of gang. No gang has over `most` pods.

    A caller that places the groups as they come puts each member's node in `nodes`, by its UID.
    """
    kinds: dict[object, list[Replicas]] = {}
    for number, each in enumerate(replicas):
        is_member = each.pod.gang and not each.batch.joins_running_gang
        kinds.setdefault(each.batch.gang if is_member else number, []).append(each)
    serial = count()
    return [
        _lone_pods(alike[0], cache, serial)
        if isinstance(key, int)
        else _gangs(alike, cache, serial, most, nodes)
        for key, alike in kinds.items()
    ]


def group_of(pod: PendingPod, cache: ClusterCache) -> Group | str:
    """The group in which a pod that waits in the cluster is placed, or why there is none yet."""
    return next(_gang([pod], cache, {}))[0] if pod.gang else alone(pod, cache.nodes_for(pod))


def _copy(pod: PendingPod, cache: ClusterCache, serial: Iterator[int]) -> PendingPod:
    if pod.uid in cache.waiting:
        return pod
    # A claim that is made from a template is named after its pod, and so is no other pod's.
    claims = tuple(replace(claim, name="") if claim.size else claim for claim in pod.claims)
    return replace(pod, uid=f"new {next(serial)}", claims=claims)


def _lone_pods(replicas: Replicas, cache: ClusterCache, serial: Iterator[int]) -> Iterator[Decision]:
    nodes = cache.nodes_for(replicas.pod)
    for _ in range(replicas.count):
        yield Decision(alone(_copy(replicas.pod, cache, serial), nodes), replicas.batch, 1)


def _gangs(
    kinds: list[Replicas], cache: ClusterCache, serial: Iterator[int], most: int, nodes: Mapping[str, str]
) -> Iterator[Decision]:
    """A workload may make several gangs alike, as a LeaderWorkerSet does."""
    left = [each.count for each in kinds]
    while any(left):
        pods = []
        for place, each in enumerate(kinds):
            taken = min(left[place], each.batch.per_gang or most, most)
            left[place] -= taken
            pods += [_copy(each.pod, cache, serial) for _ in range(taken)]
        yield from (Decision(group, kinds[-1].batch, asked) for group, asked in _gang(pods, cache, nodes))


def _gang(
    pods: list[PendingPod], cache: ClusterCache, nodes: Mapping[str, str]
) -> Iterator[tuple[Group | str, int]]:
    """The groups in which these members of one gang are placed, each with how many of them it has."""
    first = pods[0]
    assert first.gang
    size = first.gang.size or cache.gangs.pod_groups.get((first.namespace, first.gang.pod_group), len(pods))
    block = max(pod.gang.block for pod in pods if pod.gang)
    gang = cache.gangs.get(first.gang.key) or Gang(
        key=first.gang.key, namespace=first.namespace, name=first.gang.name, size=size, block=block
    )
    exists = first.uid in cache.waiting
    if exists and first.host.is_gated:  # It is judged as it would be once the gates are lifted.
        gated = [
            pod
            for pod in cache.waiting.values()
            if pod.host.is_gated and pod.gang and pod.gang.key == gang.key
        ]
        gang = replace(gang, waiting=gang.waiting + gated)
    if not exists:
        pods = [replace(pod, name=f"{pod.name}-{number}") for number, pod in enumerate(pods)]
        gang = replace(gang, waiting=gang.waiting + pods, size=gang.size or size)
    # The members that a new pod's gang lacks are taken to be like it.
    template = None if exists and not first.gang.ordered_owner else pods[-1]
    asked, under_way = {pod.uid for pod in pods}, dict[str, str]()
    for pod in (pod for pod in pods if pod.uid not in under_way):
        group = group_for(gang, pod, cache, cache.nodes_for, under_way, template)
        uids = [member.pod.uid for member in group.members] if isinstance(group, Group) else []
        yield group, len(asked.intersection(uids))
        under_way |= {uid: nodes.get(uid, "") for uid in uids}
