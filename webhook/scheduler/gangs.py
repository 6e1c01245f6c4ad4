"""Turns kube-scheduler's calls for single members into one plan for their gang."""

import math
from collections.abc import Set
from typing import Literal

from msgspec import Struct

from webhook.filter.gangs import group_for
from webhook.filter.group import place_group
from webhook.filter.options import Options
from webhook.kube.mirror import Mirror
from webhook.model.demand import Applicant
from webhook.model.gang import Gang
from webhook.model.group import Group, Member, alone
from webhook.model.host import VOLUMES
from webhook.report.gangs import gang_shortage
from webhook.scheduler.bind import Binder
from webhook.scheduler.launches import Launch, Launches
from webhook.scheduler.makers import Makers

# With no PodGroup CRD in the cluster, a pod with that label waits this long for one before it goes alone.
_CRD_SECONDS = 15
_LOOK_AGAIN_SECONDS = 5


Aim = Literal["turn", "preemption"]


class Wait(Struct, frozen=True):
    why: str
    until: float = math.inf  # It is worth trying again then, even if no room has appeared.
    group: Group | None = None  # Set if the gang is all there, and only lacks room.


class _Desk(Struct):
    """What is remembered of one gang between calls."""

    offers: dict[object, frozenset[str]] = {}
    # Where kube-scheduler would take a member if pods of lower priority went.
    reachable: dict[object, frozenset[str]] = {}
    # Its last refusal, which stands for as long as the gang and the ledger's gains do.
    refusal: tuple[Gang, int, frozenset[str], Wait] | None = None


class Gangs:
    def __init__(self, mirror: Mirror, binder: Binder) -> None:
        self._mirror, self._ledger = mirror, mirror.ledger
        self._binder = binder
        self.launches = Launches(mirror)
        self.makers = Makers(mirror)
        self._desks: dict[str, _Desk] = {}

    def gang_of(self, pod: Applicant) -> Gang | None:
        """None for a pod that is placed alone."""
        gang = self._ledger.gangs.get(pod.gang.key) if pod.gang else None
        no_crd = gang and not gang.size and not self._mirror.has_pod_groups
        return None if no_crd and self._mirror.now() >= pod.created + _CRD_SECONDS else gang

    def filter(
        self, gang: Gang, pod: Applicant, offered: frozenset[str]
    ) -> tuple[list[str], list[str]] | Wait:
        """The nodes to answer with, and the UIDs of the members that now have a node too."""
        if gang.key not in self._desks:
            self._desks = {key: desk for key, desk in self._desks.items() if self._ledger.gangs.get(key)}
        desk = self._desks.setdefault(gang.key, _Desk())
        if offered != (earlier := desk.offers.get(_twin_key(pod))):
            desk.offers[_twin_key(pod)] = offered
            if earlier is None or not offered <= earlier:
                desk.refusal = None
        if launch := self.launches.of_pod.get(pod.uid):
            return self._follow_plan(gang, launch, pod, offered)
        if desk.refusal:
            refused, version, members, wait = desk.refusal
            if refused is gang and version >= self._ledger.changes.last_gain and pod.uid in members:
                return Wait(wait.why)
        group = self.group_of(gang, pod)
        if isinstance(group, Wait):
            return group
        simulation = self._mirror.simulation().as_seen_by(group)
        if seats := place_group(simulation, group):
            launch = self.launches.start(group, seats)
            return self._answer(launch, pod, offered), list(launch.pods)
        why = f"gang {gang.name} {gang_shortage(simulation, group)}"
        if self._binder.stalled_nodes() or simulation.effort.steps_left <= 0:
            return Wait(why, self._mirror.now() + _LOOK_AGAIN_SECONDS, group)
        members = frozenset(each.uid for each in group.present)
        desk.refusal = gang, self._ledger.changes.version, members, Wait(why, group=group)
        return desk.refusal[3]

    def group_of(self, gang: Gang, pod: Applicant, wide: Aim | None = None) -> Group | Wait:
        """`wide` adds the nodes that kube-scheduler leaves out only for want of CPU or memory."""
        now, launches = self._mirror.now(), self.launches
        _, rests_until, setback = launches.setbacks.get(gang.key, (0, 0, ""))
        if rests_until > now:
            return Wait(f"the last plan for gang {gang.name} failed: {setback}", rests_until)
        if gang.missing and launches.is_gathering(gang.key):
            return Wait(f"other members of gang {gang.name} go before it", now + _LOOK_AGAIN_SECONDS)
        group = self._group(gang, pod, launches.nodes(gang.key), wide)
        if isinstance(group, Group):
            return group
        return Wait(
            group, math.inf if gang.size or self._mirror.has_pod_groups else pod.created + _CRD_SECONDS
        )

    def note_reachable(self, gang: Gang, pod: Applicant, nodes: frozenset[str]) -> None:
        self._desks.setdefault(gang.key, _Desk()).reachable[_twin_key(pod)] = nodes

    def widest_group(self, pod: Applicant, offered: Set[str] | None, aim: Aim) -> Group | None:
        """For making room. The last offer counts only if the pod has needs that are not judged here."""
        if gang := self.gang_of(pod):
            group = self.group_of(gang, pod, aim)
            return group if isinstance(group, Group) else None
        nodes = self._ledger.nodes_for(pod.host) if _is_judged(pod, aim) else offered
        return alone(pod, nodes) if nodes and pod.demand.chips else None

    def _group(self, gang: Gang, pod: Applicant, under_way: dict[str, str], wide: Aim | None) -> Group | str:
        desk, stalled = self._desks.get(gang.key, _Desk()), self._binder.stalled_nodes()
        usable: dict[object, Set[str] | None] = {}

        def offer(member: Applicant) -> Set[str] | None:
            key = _twin_key(member)
            if key not in usable:
                nodes = desk.offers.get(key)
                if wide and _is_judged(member, wide):
                    nodes = self._ledger.nodes_for(member.host)
                elif wide and key in desk.reachable:
                    nodes = desk.reachable[key] | (nodes or frozenset())
                usable[key] = nodes - stalled if nodes and stalled else nodes
            return usable[key]

        return group_for(gang, pod, self._ledger, offer, under_way, self.makers.shape_of_absent(gang))

    def _follow_plan(
        self, gang: Gang, launch: Launch, pod: Applicant, offered: frozenset[str]
    ) -> tuple[list[str], list[str]] | Wait:
        """If the planned node is no longer offered, the members that have no answer yet are placed again."""
        if not launch.writing:
            launch.arrived.discard(pod.uid)
            launch.answered.discard(pod.uid)
        if nodes := self._answer(launch, pod, offered):
            return nodes, []
        group = (
            None
            if launch.writing
            else self._group(gang, pod, self.launches.nodes(gang.key, only_answered=True), None)
        )
        if isinstance(group, Group) and {each.uid for each in group.present} <= launch.pods.keys():
            seats = place_group(self._mirror.simulation().as_seen_by(group), group)
            if seats:
                self.launches.book(group, seats)
                return self._answer(launch, pod, offered), []
        why = f"kube-scheduler has no node for {pod.name} beside the others"
        self.launches.give_up(launch, why, setback=bool(launch.answered))
        return Wait(f"the last plan for gang {gang.name} failed: {why}", self._mirror.now() + 1)

    def _answer(self, launch: Launch, pod: Applicant, offered: frozenset[str]) -> list[str]:
        booking = self._ledger.bookings.get(pod.uid)
        if booking is None or booking.holding.node not in offered:
            return []
        launch.answered.add(pod.uid)
        launch.heard = self._mirror.now()
        if pod.demand.chips:
            return [booking.holding.node]
        # Its node is kube-scheduler's to choose, among those where it takes no other member's CPU.
        simulation = self._mirror.simulation()
        simulation.remove(booking.holding)
        if launch.within:
            offered &= self._ledger.nodes_beside(booking.holding.node, launch.within)
        return list(Options(simulation, Member(pod, offered)).fitting()) or [booking.holding.node]


def _is_judged(pod: Applicant, aim: Aim) -> bool:
    """Most volumes can go anywhere. A wrong guess only delays a turn, but an eviction cannot be undone."""
    return not pod.host.unjudged or (aim == "turn" and pod.host.unjudged == (VOLUMES,))


def _twin_key(pod: Applicant) -> object:
    """Members that need the same of a node are offered the same nodes, so one's offer serves them all."""
    return pod.uid if pod.host.unjudged else pod.host
