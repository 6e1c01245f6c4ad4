"""Which of a gang's pods must be placed together, and which of them share a SuperPod."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set

from msgspec.structs import replace

from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.gang import Gang
from webhook.model.group import Group, Member
from webhook.model.host import Claim
from webhook.model.text import printable
from webhook.state.cache import ClusterCache
from webhook.wire.objects import NOTHING

Offers = Callable[[PendingPod], Set[str] | None]  # None: not known.


def group_for(
    gang: Gang,
    pod: PendingPod | None,
    cache: ClusterCache,
    offers: Offers,
    under_way: Mapping[str, str] = NOTHING,
    template: PendingPod | None = None,
) -> Group | str:
    """The group that a waiting member is placed in, or why there is none yet.

    Those `under_way` have their nodes already. Members that do not exist yet are like `template`.
    """
    if not gang.size:
        return printable(f"gang {gang.name} waits for its PodGroup")
    waiting = [each for each in gang.waiting if each.uid not in under_way]
    missing = gang.missing - (len(gang.waiting) - len(waiting))
    absent = absent_members(gang, template, missing - len(waiting)) if template else []
    lacking = missing - len(waiting)
    unmade = [replace(each, usage=each.usage + cache.volumes.usage(each)) for each in absent]
    no_quota = cache.quotas.lack(unmade or waiting[-1:] * lacking)
    if len(absent) < lacking or no_quota:
        count = f"gang {gang.name} has {gang.size - lacking} of its {gang.size} members"
        return printable(
            f"{count}, and the namespace's quota on {no_quota.key} has no room for the rest"
            if no_quota
            else count
        )
    together = (waiting + absent)[:missing] if missing > 0 else []
    if together and pod and pod.uid not in {each.uid for each in together}:
        return printable(f"the first {gang.size} members of gang {gang.name} go before it")
    if len(together) > 1 and (why := cache.volumes.lack(together)):
        return printable(f"gang {gang.name} cannot start: {why}")
    blocks, anchors = _blocks(gang, together or waiting, cache, under_way)
    if pod and not together:  # Members past the size go one by one, or a block at a time.
        together = [
            each for each in waiting if pod.uid in blocks and blocks.get(each.uid) == blocks[pod.uid]
        ] or [pod]
    members, absent_uids = [], {each.uid for each in absent}
    for pending in together:
        is_absent = pending.uid in absent_uids
        offered = cache.nodes_for(pending) if is_absent else offers(pending)
        if offered is None:
            return printable(f"kube-scheduler has found no node for {pending.name}, of gang {gang.name}")
        members.append(Member(pending, offered, block=blocks.get(pending.uid), absent=is_absent))
    within = template.gang.within if absent and template and template.gang else ""
    group = Group(members, gang.key, anchors, bool(gang.bound and gang.missing), within)
    return group.narrowed(cache.nodes_beside(gang.bound[0].node, within)) if within and gang.bound else group


def whole_gang(gang: Gang, waiting: list[PendingPod], cache: ClusterCache) -> Group:
    """The group of these pods, as if they were all that the gang lacked and any node were offered."""
    gang = replace(gang, waiting=waiting, size=len(gang.bound) + len(waiting), excused=0)
    blocks, anchors = _blocks(gang, waiting, cache, NOTHING)
    members = [Member(pod, cache.nodes_for(pod), block=blocks.get(pod.uid)) for pod in waiting]
    return Group(members, gang.key, anchors, bool(gang.bound))


def absent_members(gang: Gang, template: PendingPod, count: int) -> list[PendingPod]:
    """Pods that stand for members not made yet. They take the vacant ranks, or else rank last."""
    assert template.gang
    vacant = _vacant_ranks(gang, [*gang.bound, *gang.waiting])
    ranks = [*vacant, *[None] * count][:count]
    return [
        replace(
            template,
            uid=f"{gang.key}/{template.uid}/absent-{number}",
            name=f"~{number}",
            gang=replace(template.gang, rank=rank),
            claims=tuple(_claim_of(rank, claim, template.name) for claim in template.claims),
        )
        for number, rank in enumerate(ranks)
    ]


def _claim_of(rank: int | None, claim: Claim, pod_name: str) -> Claim:
    """Another member's claim in place of this pod's, where each has its own, named after it."""
    if claim.name.endswith(f"-{pod_name}"):
        return replace(claim, name=f"{claim.name.rpartition('-')[0]}-{rank}", may_come=True)
    return replace(claim, name="") if claim.name.startswith(f"{pod_name}-") and claim.may_come else claim


def _vacant_ranks(gang: Gang, pods: Sequence[PendingPod | Allocation]) -> list[int]:
    """The ranks that none of these pods has, if they are numbered from 0; otherwise none."""
    ranks = {pod.gang.rank for pod in pods if pod.gang}
    is_numbered = len(ranks) == len(pods) and all(rank is not None and rank < gang.size for rank in ranks)
    return [rank for rank in range(gang.size) if rank not in ranks] if is_numbered else []


def _blocks(
    gang: Gang, waiting: list[PendingPod], cache: ClusterCache, under_way: Mapping[str, str]
) -> tuple[dict[str, int], dict[int | None, str]]:
    """Each waiting pod's block, and the SuperPod of each block that has begun."""
    # A replacement can come before the news that its predecessor has gone, and then stands in its place.
    holders = Counter(pod.gang.place for pod in gang.bound if pod.gang and pod.gang.rank is not None)
    replaced = {pod.gang.place for pod in waiting if pod.gang and holders[pod.gang.place] == 1}
    pods: list[tuple[PendingPod | Allocation, int, str]] = [
        (pod, len(pod.uses), pod.node) for pod in gang.bound if not (pod.gang and pod.gang.place in replaced)
    ]
    pods += [
        (pod, pod.demand.devices, under_way.get(pod.uid, ""))
        for pod in (*waiting, *(each for each in gang.waiting if each.uid in under_way))
    ]
    pods.sort(key=lambda each: each[0].gang.order(each[0].name) if each[0].gang else ())
    placed: Counter[str] = Counter()
    for _, devices, node in pods:
        placed[cache.super_pod_of(node)] += devices
    del placed[""]
    if not gang.block:
        return {}, {None: placed.most_common(1)[0][0]} if placed else {}
    blocks: dict[str, int] = {}
    anchors: dict[int | None, str] = {}
    before, vacant = 0, _vacant_ranks(gang, [pod for pod, _, _ in pods])
    for pod, devices, node in pods:
        # A member that has succeeded is taken to have been like this one.
        gone = sum(rank < (pod.gang.rank or 0) for rank in vacant) if pod.gang else 0
        block, home = (before + gone * devices) // gang.block, cache.super_pod_of(node)
        if devices and not node:
            blocks[pod.uid] = block
        elif devices and home and anchors.setdefault(block, home) != home:
            return _by_vacancy(gang.block, waiting, placed)
        before += devices
    return blocks, anchors


def _by_vacancy(
    size: int, waiting: list[PendingPod], placed: Counter[str]
) -> tuple[dict[str, int], dict[int | None, str]]:
    """Puts each waiting pod in a block that is short, for replacements whose names give no order."""
    short = [(home, -devices % size) for home, devices in sorted(placed.items()) if devices % size]
    blocks, block, filled = {}, 0, 0
    for pod in waiting:
        if pod.demand.devices:
            blocks[pod.uid] = block
            filled += pod.demand.devices
            if filled >= (short[block][1] if block < len(short) else size):
                block, filled = block + 1, 0
    return blocks, {number: home for number, (home, _) in enumerate(short)}
