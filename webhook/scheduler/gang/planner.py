"""Turns kube-scheduler's calls for single members into one plan for their gang."""

import math
from collections.abc import Set
from typing import Literal

from msgspec import Struct

from webhook.filter.members import group_for
from webhook.filter.options import Options
from webhook.filter.placing import place_group
from webhook.kube.informers import Informers
from webhook.model.demand import PendingPod
from webhook.model.gang import Gang
from webhook.model.group import Group, Member, alone
from webhook.report.gang_shortage import gang_shortage
from webhook.scheduler.bind import Binder
from webhook.scheduler.gang.owners import Owners
from webhook.scheduler.gang.permit import Permit, Permits

# With no PodGroup CRD in the cluster, a pod with that label waits this long for one before it goes alone.
_CRD_SECONDS = 15
_LOOK_AGAIN_SECONDS = 5


Aim = Literal["reservation", "preemption"]


class Wait(Struct, frozen=True):
    why: str
    until: float = math.inf  # It is worth trying again then, even if no room has appeared.
    group: Group | None = None  # Set if the gang is all there, and only lacks room.
    lacks_room: bool = False  # Likewise, but also where it was told so before.


class _Offers(Struct):
    """What kube-scheduler has said of one gang's members, by equivalence class, and our last refusal."""

    passed: dict[object, frozenset[str]] = {}  # The nodes that passed its filters.
    reachable: dict[object, frozenset[str]] = {}  # Those that would, if pods of lower priority went.
    # It stands for as long as the gang is the same and no room is freed.
    refusal: tuple[Gang, int, frozenset[str], Wait] | None = None


class GangPlanner:
    def __init__(self, informers: Informers, binder: Binder, permits: Permits, owners: Owners) -> None:
        self._informers, self._cache = informers, informers.cache
        self._binder = binder
        self.permits = permits
        self._owners = owners
        self._offers: dict[str, _Offers] = {}

    def gang_of(self, pod: PendingPod) -> Gang | None:
        """The gang that a pod is placed with, or None if it is placed alone."""
        gang = self._cache.gangs.get(pod.gang.key) if pod.gang else None
        no_crd = gang and not gang.size and not self._informers.has_pod_groups
        return None if no_crd and self._informers.now() >= pod.created + _CRD_SECONDS else gang

    def filter(
        self, gang: Gang, pod: PendingPod, offered: frozenset[str]
    ) -> tuple[list[str], list[str]] | Wait:
        """The nodes to answer with, and the UIDs of the members that now have a node too."""
        if gang.key not in self._offers:
            self._offers = {key: known for key, known in self._offers.items() if self._cache.gangs.get(key)}
        known = self._offers.setdefault(gang.key, _Offers())
        if offered != (earlier := known.passed.get(_equivalence_class(pod))):
            known.passed[_equivalence_class(pod)] = offered
            if earlier is None or not offered <= earlier:
                known.refusal = None
        if permit := self.permits.of_pod.get(pod.uid):
            return self._follow_plan(gang, permit, pod, offered)
        if known.refusal:
            refused, version, members, wait = known.refusal
            if refused is gang and version >= self._cache.changes.last_freed and pod.uid in members:
                return Wait(wait.why, lacks_room=True)
        group = self.group_of(gang, pod)
        if isinstance(group, Wait):
            return group
        simulation = self._informers.simulation().as_seen_by(group)
        if candidates := place_group(simulation, group):
            permit = self.permits.start(group, candidates)
            return self._answer(permit, pod, offered), list(permit.pods)
        why = f"gang {gang.name} {gang_shortage(simulation, group)}"
        if self._binder.stalled_nodes() or simulation.search_budget.steps_left <= 0:
            return Wait(why, self._informers.now() + _LOOK_AGAIN_SECONDS, group, True)
        members = frozenset(each.uid for each in group.present)
        known.refusal = gang, self._cache.changes.version, members, Wait(why, group=group, lacks_room=True)
        return known.refusal[3]

    def filter_again(self, gang: Gang, pod: PendingPod) -> tuple[list[str], list[str]] | Wait:
        """As `filter`, on those of the nodes last offered to such a member that would still take it."""
        offered = self._offers.get(gang.key, _Offers()).passed.get(_equivalence_class(pod), frozenset())
        return self.filter(gang, pod, offered & self._cache.nodes_for(pod))

    def group_of(self, gang: Gang, pod: PendingPod, wide: Aim | None = None) -> Group | Wait:
        """A member's group, or why it waits. `wide` adds the nodes that lack only CPU or memory."""
        now, permits = self._informers.now(), self.permits
        if (backoff := permits.backoffs.get(gang.key)) and backoff.until > now:
            return Wait(f"the last plan for gang {gang.name} failed: {backoff.why}", backoff.until)
        if gang.missing and permits.is_waiting(gang.key):
            return Wait(f"other members of gang {gang.name} go before it", now + _LOOK_AGAIN_SECONDS)
        group = self._group(gang, pod, permits.nodes(gang.key), wide)
        if isinstance(group, Group):
            return group
        return Wait(
            group, math.inf if gang.size or self._informers.has_pod_groups else pod.created + _CRD_SECONDS
        )

    def note_reachable(self, gang: Gang, pod: PendingPod, nodes: frozenset[str]) -> None:
        self._offers.setdefault(gang.key, _Offers()).reachable[_equivalence_class(pod)] = nodes

    def widest_group(self, pod: PendingPod, offered: Set[str] | None, aim: Aim) -> Group | None:
        """The group to make room for. Its offers count only where it has needs that are not judged here."""
        if gang := self.gang_of(pod):
            group = self.group_of(gang, pod, aim)
            return (
                group if isinstance(group, Group) and (aim != "preemption" or self._is_sure(group)) else None
            )
        nodes = self._cache.nodes_for(pod) if self._is_judged(pod, aim) else offered
        return alone(pod, nodes) if nodes and pod.demand.chips else None

    def _is_judged(self, pod: PendingPod, aim: Aim) -> bool:
        """Whether npugate can tell a pod's nodes itself. For an eviction it takes kube-scheduler's word."""
        return not (pod.host.unjudged if aim == "preemption" else self._cache.unjudged(pod))

    def _is_sure(self, group: Group) -> bool:
        """Whether a group needs only room. kube-scheduler judges only members that exist, each alone."""
        if group.within or len(group.members) == 1:
            return True
        return not any(
            member.pod.host.has_peer_rules or (member.absent and self._cache.unjudged(member.pod))
            for member in group.members
        )

    def _group(self, gang: Gang, pod: PendingPod, under_way: dict[str, str], wide: Aim | None) -> Group | str:
        known, stalled = self._offers.get(gang.key, _Offers()), self._binder.stalled_nodes()
        usable: dict[object, Set[str] | None] = {}

        def offer(member: PendingPod) -> Set[str] | None:
            key = _equivalence_class(member)
            if key not in usable:
                nodes = known.passed.get(key)
                if wide and self._is_judged(member, wide):
                    nodes = self._cache.nodes_for(member)
                elif wide and key in known.reachable:
                    nodes = known.reachable[key] | (nodes or frozenset())
                usable[key] = nodes - stalled if nodes and stalled else nodes
            return usable[key]

        return group_for(gang, pod, self._cache, offer, under_way, self._owners.template_of_absent(gang))

    def _follow_plan(
        self, gang: Gang, permit: Permit, pod: PendingPod, offered: frozenset[str]
    ) -> tuple[list[str], list[str]] | Wait:
        """Answers with the planned node. If that is not offered, it places the unanswered members again."""
        if not permit.writing:
            permit.arrived.discard(pod.uid)
            permit.answered.discard(pod.uid)
        if nodes := self._answer(permit, pod, offered):
            return nodes, []
        answered = self.permits.nodes(gang.key, only_answered=True)
        group = None if permit.writing else self._group(gang, pod, answered, None)
        if isinstance(group, Group) and {each.uid for each in group.present} <= permit.pods.keys():
            candidates = place_group(self._informers.simulation().as_seen_by(group), group)
            if candidates:
                self.permits.reserve(group, candidates)
                return self._answer(permit, pod, offered), []
        why = f"kube-scheduler has no node for {pod.name} beside the others"
        self.permits.reject(permit, why, back_off=bool(permit.answered))
        return Wait(f"the last plan for gang {gang.name} failed: {why}", self._informers.now() + 1)

    def _answer(self, permit: Permit, pod: PendingPod, offered: frozenset[str]) -> list[str]:
        reservation = self._cache.reservations.get(pod.uid)
        if reservation is None or reservation.allocation.node not in offered:
            return []
        permit.answered.add(pod.uid)
        permit.heard = self._informers.now()
        if pod.demand.chips:
            return [reservation.allocation.node]
        # Its node is kube-scheduler's to choose, among those where it takes no other member's CPU.
        simulation = self._informers.simulation()
        simulation.remove(reservation.allocation)
        if permit.within:
            offered &= self._cache.nodes_beside(reservation.allocation.node, permit.within)
        return list(Options(simulation, Member(pod, offered)).fitting()) or [reservation.allocation.node]


def _equivalence_class(pod: PendingPod) -> object:
    """A key that members share if they need the same of a node, so that one's offer serves them all."""
    return pod.uid if pod.host.unjudged else pod.host
